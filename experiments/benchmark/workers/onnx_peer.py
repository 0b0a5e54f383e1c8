"""ONNX Runtime on our export, with all of its graph optimizations, in float32 or in int8."""

from __future__ import annotations

import importlib
from types import SimpleNamespace
from typing import Any

import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]

from . import harness


def _in_int8(variant: str, inputs: dict[str, Any]) -> str:
    """Writes the model with its products quantised, and gives the file's name."""
    quantization = importlib.import_module("onnxruntime.quantization")  # which needs onnx
    path, batches = "int8.onnx", iter([inputs])
    if variant == "dynamic int8":
        quantization.quantize_dynamic(harness.ONNX, path, per_channel=True)
    else:
        calibration = SimpleNamespace(get_next=lambda: next(batches, None))
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            harness.ONNX, path, calibration, per_channel=True, activation_type=unsigned
        )
    return path


def main(job: harness.Job) -> None:
    harness.keep_freed_memory()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_free_dimension_override_by_name("batch", job.batch)
    provider: tuple[str, dict[str, Any]] = ("CPUExecutionProvider", {})
    if job.gpu is not None:
        provider = ("CUDAExecutionProvider", {"device_id": job.gpu})
    inputs = {"x": harness.read_batch()[0]}
    path = harness.ONNX if job.variant == "default" else _in_int8(job.variant, inputs)
    model = onnxruntime.InferenceSession(path, options, providers=[provider])
    if provider[0] not in model.get_providers():  # It would go on with the CPU.
        raise RuntimeError(f"This ONNX Runtime cannot use {provider[0]}.")
    result = harness.time_steps(job, lambda: model.run(None, inputs)[0])
    harness.hand_in(result, onnxruntime.__version__)


if __name__ == "__main__":
    main(harness.Job.given())
