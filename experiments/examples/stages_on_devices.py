"""Cuts a network into two stages, and shares each stage's batch between two devices."""

from collections.abc import Sequence

from experiments.examples.common import PrintEpochs, digit_loaders, flags
from session import Chain, Config, Stage, fit, layers, metrics, optim


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags(__doc__, epochs=2)
    parser.add_argument("--first", nargs="+", default=["cpu:0", "cpu:1"], help="or gpu:0 gpu:1")
    parser.add_argument("--second", nargs="+", default=["cpu:2", "cpu:3"], help="or gpu:2 gpu:3")
    args = parser.parse_args(argv)
    train, val = digit_loaders(args.data, batch_size=100)

    first = layers.relu(layers.dense(layers.variable("data"), 128, name="fc1"))

    # This input takes the first stage's output, and its shape from that.
    hidden = layers.relu(layers.dense(layers.variable("data"), 64, name="fc2"))
    logits = layers.dense(hidden, 10, name="fc3")
    second = layers.softmax_output(logits, layers.variable("softmax_label"))

    sgd = optim.SGD(0.01, momentum=0.9)
    chain = Chain(
        [
            Stage("first", first, Config(data={"data": (100, 1, 28, 28)}, context=args.first), sgd),
            Stage("second", second, Config(labels=("softmax_label",), context=args.second), sgd),
        ]
    )
    fit(chain, train, val, epochs=args.epochs, metric=metrics.Accuracy(), callbacks=[PrintEpochs()])


if __name__ == "__main__":
    main()
