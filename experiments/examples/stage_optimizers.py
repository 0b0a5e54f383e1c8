"""Gives each stage its own initializer, optimizer and checkpoints, and watches their weights."""

import logging
from collections.abc import Sequence

from experiments.examples.common import PrintEpochs, digit_loaders, flags
from session import Chain, Config, Stage, fit, init, layers, metrics, optim
from session.callbacks import Callback, Monitor, Progress


def two_stages(batch_size: int) -> Chain:
    maps = layers.conv2d(layers.variable("data"), 16, 5, name="conv")
    body = Stage(
        "body",
        layers.max_pool(layers.relu(maps), 2),
        Config(data={"data": (batch_size, 1, 28, 28)}, default_initializer=init.Xavier()),
        optim.Adam(0.001),
    )
    logits = layers.dense(layers.variable("features"), 10, name="fc")
    head = Stage(
        "head",
        layers.softmax_output(logits, layers.variable("softmax_label")),
        Config(labels=("softmax_label",), default_initializer=init.Normal(0.01)),
        optim.SGD(0.1, momentum=0.9, weight_decay=5e-4),
    )
    return Chain([body, head])


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags(__doc__, epochs=2)
    parser.add_argument("--prefix", default="chain", help="for PREFIX-STAGE-0001.params")
    parser.add_argument("--load-epoch", type=int, default=0)
    args = parser.parse_args(argv)
    train, val = digit_loaders(args.data, batch_size=128)

    chain = two_stages(batch_size=128)
    if args.load_epoch:
        chain.load_state(args.prefix, args.load_epoch)

    class SaveStages(Callback):
        def on_epoch_end(self, progress: Progress) -> None:
            chain.save_state(args.prefix, progress.epoch)

    fit(
        chain,
        train,
        val,
        begin_epoch=args.load_epoch,
        epochs=args.epochs,
        metric=metrics.Accuracy() + metrics.CrossEntropy(),
        callbacks=[Monitor(every=200, names="*.weight"), PrintEpochs(), SaveStages()],
    )


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")  # the monitor logs
    main()
