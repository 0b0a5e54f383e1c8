"""Trains LeNet with a falling rate, leaves MXNet a checkpoint of each epoch, and goes on from one.

`python -m experiments.mnist` does the same as a command, with a run folder and a report.
"""

from collections.abc import Sequence

import zoo
from experiments.examples.common import PrintEpochs, digit_loaders, flags
from session import Config, Session, fit, init, layers, metrics, optim, save_symbol, schedules
from session.callbacks import Callback, Progress


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags(__doc__, epochs=10)
    parser.add_argument("--prefix", default="lenet")
    parser.add_argument("--load-epoch", type=int, default=0)
    args = parser.parse_args(argv)
    train, val = digit_loaders(args.data, batch_size=128)

    logits = zoo.build("lenet", layers.variable("data"), num_classes=10)
    net = layers.softmax_output(logits, layers.variable("softmax_label"), name="softmax")
    config = Config(
        data={"data": (128, 1, 28, 28)},
        labels=("softmax_label",),
        default_initializer=init.Xavier(2.34, fan="in"),
    )
    session = Session(net, config)
    save_symbol(net, f"{args.prefix}-symbol.json")
    if args.load_epoch:
        session.load_state(f"{args.prefix}-{args.load_epoch:04d}.params")

    class SaveEpochs(Callback):
        def on_epoch_end(self, progress: Progress) -> None:
            session.save_state(f"{args.prefix}-{progress.epoch:04d}.params")

    every_half_epoch = schedules.Factor(0.1, step=max(len(train) // 2, 1), factor=0.9)
    fit(
        session,
        train,
        val,
        optimizer=optim.SGD(every_half_epoch, momentum=0.9, weight_decay=1e-5),
        begin_epoch=args.load_epoch,
        epochs=args.epochs,
        metric=metrics.Accuracy(),
        callbacks=[PrintEpochs(), SaveEpochs()],
    )


if __name__ == "__main__":
    main()
