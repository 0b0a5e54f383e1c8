"""PyTorch: eager in either layout, under `torch.compile`, or frozen or narrow for inference."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch  # type: ignore[import-not-found, unused-ignore]

from . import harness, torch_network


def _from_timm(arguments: dict[str, Any], weights: Any) -> Any:
    import timm  # type: ignore[import-not-found, unused-ignore]

    model = timm.create_model(**arguments)
    model.load_state_dict({key: torch.from_numpy(weights[key]) for key in weights})
    return model


def main(job: harness.Job) -> None:
    harness.keep_freed_memory()
    torch.set_num_threads(job.threads)
    if job.gpu is not None:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, which its convolutions use anyway
    device = torch.device("cpu" if job.gpu is None else f"cuda:{job.gpu}")
    is_nchw = job.variant == "nchw" or (job.variant == "frozen" and job.gpu is None)
    layout = torch.contiguous_format if is_nchw else torch.channels_last
    is_old = job.gpu is not None and torch.cuda.get_device_capability(device) < (8, 0)
    is_float16 = job.dtype == "float16" or (job.dtype == "auto" and is_old)
    half = torch.float16 if is_float16 else torch.bfloat16
    is_half = job.dtype != "float32" or job.variant == "bfloat16"
    precision = partial(torch.autocast, device.type, half, is_half)
    x, y = map(torch.from_numpy, harness.read_batch())
    images = partial(x.to, device, memory_format=layout)
    with np.load(harness.WEIGHTS) as weights:
        if Path(harness.TIMM).exists():
            model = _from_timm(json.loads(Path(harness.TIMM).read_bytes()), weights)
        else:
            symbol = json.loads(Path(harness.SYMBOL).read_bytes())
            model = torch_network.build(symbol, weights, fold_norms=not job.training)
    model = model.to(device, memory_format=layout).train(job.training)

    if job.variant == "compile":
        model = torch.compile(model, mode="reduce-overhead" if job.cuda_graph else None)
    elif job.variant == "dynamic int8":  # which PyTorch has for linear layers only
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, torch.qint8)
    elif job.variant == "frozen":  # Weights and activations stay in oneDNN's own layouts.
        with torch.no_grad(), precision():
            traced = torch.jit.trace(model, images(), check_trace=False)
            model = torch.jit.optimize_for_inference(traced)

    if job.training:
        optimizer = torch.optim.SGD(
            [parameter for parameter in model.parameters() if parameter.requires_grad],
            harness.LEARNING_RATE,
            harness.MOMENTUM,
            weight_decay=harness.WEIGHT_DECAY,
            fused=True,
        )

        # It starts where ours does, on a loss that is a mean and not a sum.
        scaler = torch.amp.GradScaler(device.type, 128.0 * job.batch, enabled=is_float16)

        def step() -> Any:
            optimizer.zero_grad()
            with precision():
                logits = model(images()).float()
            scaler.scale(torch.nn.functional.cross_entropy(logits, y.to(device))).backward()
            scaler.step(optimizer)
            scaler.update()
            if job.gpu is not None:
                torch.cuda.synchronize(device)
            return logits.detach()

        result = harness.time_steps(job, step, lambda logits: logits.softmax(1).cpu().numpy())
    else:
        with torch.inference_mode(), precision():
            result = harness.time_steps(job, lambda: model(images()).float().cpu().numpy())
    harness.hand_in(result, str(torch.__version__))


if __name__ == "__main__":
    main(harness.Job.given())
