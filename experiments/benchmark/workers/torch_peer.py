"""PyTorch: eager in either memory layout, under `torch.compile`, or frozen for inference."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch  # type: ignore[import-not-found, unused-ignore]

from . import harness, torch_network


class Peer:
    def __init__(self, job: harness.Job) -> None:
        self._job = job
        self._device = torch.device("cpu" if job.gpu is None else f"cuda:{job.gpu}")
        is_nchw = job.variant == "nchw" or (job.variant == "frozen" and job.gpu is None)
        self._layout = torch.contiguous_format if is_nchw else torch.channels_last
        self._x, self._y = map(torch.from_numpy, harness.read_batch())
        symbol = json.loads(Path(harness.SYMBOL).read_text(encoding="utf-8"))
        with np.load(harness.WEIGHTS) as weights:
            model = torch_network.build(symbol, weights, fold_norms=not job.training)
        self._model = model.to(self._device, memory_format=self._layout).train(job.training)

    def _images(self) -> Any:
        return self._x.to(self._device, memory_format=self._layout)

    def _precision(self) -> Any:
        is_on = self._job.dtype == "bfloat16"
        return torch.autocast(self._device.type, torch.bfloat16, enabled=is_on)

    def time_training(self) -> dict[str, Any]:
        optimizer = torch.optim.SGD(
            [parameter for parameter in self._model.parameters() if parameter.requires_grad],
            harness.LEARNING_RATE,
            harness.MOMENTUM,
            weight_decay=harness.WEIGHT_DECAY,
            fused=True,
        )
        model = self._model
        if self._job.variant == "compile":
            model = torch.compile(model, mode="reduce-overhead" if self._job.cuda_graph else None)

        def step() -> Any:
            optimizer.zero_grad()
            with self._precision():
                logits = model(self._images()).float()
            torch.nn.functional.cross_entropy(logits, self._y.to(self._device)).backward()
            optimizer.step()
            if self._job.gpu is not None:
                torch.cuda.synchronize(self._device)
            return logits.detach()

        return harness.time_steps(self._job, step, lambda logits: logits.softmax(1).cpu().numpy())

    def time_inference(self) -> dict[str, Any]:
        model = self._model
        if self._job.variant == "frozen":  # Weights and activations stay in oneDNN's own layouts.
            with torch.no_grad(), self._precision():
                traced = torch.jit.trace(model, self._images(), check_trace=False)
                model = torch.jit.optimize_for_inference(traced)
        with torch.inference_mode(), self._precision():
            return harness.time_steps(
                self._job, lambda: model(self._images()).float().cpu().numpy()
            )


def main(job: harness.Job) -> None:
    harness.keep_freed_memory()
    torch.set_num_threads(job.threads)
    if job.gpu is not None:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, which its convolutions use anyway
    peer = Peer(job)
    result = peer.time_training() if job.training else peer.time_inference()
    harness.hand_in(result, str(torch.__version__))


if __name__ == "__main__":
    main(harness.Job.given())
