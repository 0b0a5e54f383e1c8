"""Fei's CIFAR-10 example, step by step: load weights, fix the early layers, and train the rest.

Without -p it trains the whole network from scratch.
"""
# ruff: noqa: T201

from collections.abc import Sequence

import zoo
from experiments.examples.common import flags
from session import Config, Session, data, layers, metrics, optim, schedules


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags(__doc__, epochs=20, source="sample")
    parser.add_argument("-m", "--model", default="resnet", help="a zoo name")
    parser.add_argument("-p", "--pretrained", help="weights of that network, for raw pixels")
    args = parser.parse_args(argv)
    train = data.Loader(data.load(args.data), batch_size=128, shuffle=True)
    val = data.Loader(data.load(args.data, part="val"), batch_size=16)

    logits = zoo.build(args.model, layers.variable("x"), num_classes=10)
    net = layers.softmax_output(logits, layers.variable("y"))
    fixed = zoo.freeze(net, "fei") if args.pretrained else ()
    session = Session(net, Config(data={"x": (128, 3, 32, 32)}, labels=("y",), fixed_params=fixed))
    if args.pretrained:
        print(zoo.load_weights(session, args.pretrained, skip=["output.*"]))

    # Fei's 0.0001 applies to a batch's summed loss, and ours to its mean.
    optimizer = optim.SGD(schedules.MultiFactor(128 * 0.0001, steps=(100, 200, 300), factor=0.75))
    for epoch in range(1, args.epochs + 1):
        meter = metrics.Meter(metrics.CrossEntropy() + metrics.Accuracy(), prefix="train")
        for number, batch in enumerate(train, 1):
            session.fit_and_eval(optimizer, batch, meter)
            if number % 20 == 0 or number == len(train):
                print(f"epoch {epoch}, batch {number}: {meter.results()}, lr {session.last_lr:g}")

        meter = metrics.Meter(metrics.Accuracy(), prefix="val")
        for batch in val:
            meter.update(batch, session.forward_only({"x": batch["x"]}))
        print(f"epoch {epoch}: {meter.results()}")


if __name__ == "__main__":
    main()
