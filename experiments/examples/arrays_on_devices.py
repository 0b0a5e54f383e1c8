"""Trains from NumPy arrays with Xavier and Adam, sharing each batch among a list of devices."""

from collections.abc import Sequence

import numpy as np

import zoo
from experiments.examples.common import PrintEpochs, digits, flags
from session import Config, Session, data, fit, init, layers, metrics, optim, plot_network


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags(__doc__, epochs=10)
    parser.add_argument("--network", choices=["fc_simple", "convnet"], default="fc_simple")
    parser.add_argument("--contexts", nargs="+", default=["cpu:0", "cpu:1"], help="or gpu:0 gpu:1")
    args = parser.parse_args(argv)
    batch_size = 128 * len(args.contexts)

    train, val = (
        data.from_arrays(
            np.stack([part[i][0] for i in range(len(part))]) / np.float32(255), part.labels
        )
        for part in digits(args.data)
    )

    logits = zoo.build(args.network, layers.variable("x"), num_classes=10)
    config = Config(
        data={"x": (batch_size, 1, 28, 28)},
        labels=("y",),
        default_initializer=init.Xavier(),
        context=args.contexts,
    )
    session = Session(layers.softmax_output(logits, layers.variable("y")), config)
    print(plot_network(session))  # noqa: T201 (or .save("net.svg"); a notebook shows the picture)

    fit(
        session,
        data.Loader(train, batch_size, shuffle=True),
        data.Loader(val, batch_size),
        optimizer=optim.Adam(0.001),
        epochs=args.epochs,
        metric=metrics.Accuracy(),
        callbacks=[PrintEpochs()],
    )


if __name__ == "__main__":
    main()
