"""ONNX Runtime on our export, with all of its graph optimizations."""

from __future__ import annotations

from typing import Any

import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]

from . import harness


def main(job: harness.Job) -> None:
    harness.keep_freed_memory()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_free_dimension_override_by_name("batch", job.batch)
    provider: tuple[str, dict[str, Any]] = ("CPUExecutionProvider", {})
    if job.gpu is not None:
        provider = ("CUDAExecutionProvider", {"device_id": job.gpu})
    model = onnxruntime.InferenceSession(harness.ONNX, options, providers=[provider])
    if provider[0] not in model.get_providers():  # It would go on with the CPU.
        raise RuntimeError(f"This ONNX Runtime cannot use {provider[0]}.")
    inputs = {"x": harness.read_batch()[0]}
    result = harness.time_steps(job, lambda: model.run(None, inputs)[0])
    harness.hand_in(result, onnxruntime.__version__)


if __name__ == "__main__":
    main(harness.Job.given())
