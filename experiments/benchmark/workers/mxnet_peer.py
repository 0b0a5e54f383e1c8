"""MXNet 1.x, training through a bound Module, which plans its memory once."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import mxnet as mx  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np

from . import harness


def read_symbol() -> Any:
    document = json.loads(Path(harness.SYMBOL).read_text(encoding="utf-8"))
    for node in document["nodes"]:
        # The zoo adds only equal shapes, and a broadcast would leave oneDNN's layouts.
        if node["op"] == "broadcast_add":
            node["op"] = "elemwise_add"
    return mx.sym.load_json(json.dumps(document))


def main(job: harness.Job) -> None:
    harness.keep_freed_memory()
    x, y = harness.read_batch()
    context = mx.cpu() if job.gpu is None else mx.gpu(job.gpu)
    symbol = read_symbol()
    module = mx.mod.Module(symbol, ["x"], ["y"], context=context)
    module.bind([("x", x.shape)], [("y", y.shape)])
    with np.load(harness.WEIGHTS) as weights:
        arguments, statistics = (
            {name: mx.nd.array(weights[name]) for name in names if name in weights}
            for names in (symbol.list_arguments(), symbol.list_auxiliary_states())
        )
    module.set_params(arguments, statistics)
    del arguments, statistics
    optimizer = mx.optimizer.SGD(
        learning_rate=harness.LEARNING_RATE,
        momentum=harness.MOMENTUM,
        wd=harness.WEIGHT_DECAY,
        rescale_grad=1 / job.batch,
    )
    module.init_optimizer(kvstore=None, optimizer=optimizer)

    def step() -> Any:
        module.forward_backward(mx.io.DataBatch([mx.nd.array(x)], [mx.nd.array(y)]))
        module.update()
        mx.nd.waitall()
        return module.get_outputs()[0]

    harness.hand_in(harness.time_steps(job, step, lambda output: output.asnumpy()), mx.__version__)


if __name__ == "__main__":
    main(harness.Job.given())
