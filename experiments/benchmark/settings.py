"""The flags of the benchmark."""

import re
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from experiments.settings.experiment import CoreCount
from experiments.settings.flags import Settings, flag
from experiments.settings.model import Dtype, FrozenDtype, Location, Source

PeerName = Literal["pytorch", "compile", "mxnet", "onnxruntime", "none"]
_peer_flag = partial(flag, None, section="peers")
_GPU_DEFAULTS = {"mode": "training", "rounds": 1, "peers": ("pytorch",)}


def gpu_number(context: str) -> int | None:
    if not (match := re.fullmatch(r"cpu|gpu(?::(\d+))?", context)):
        raise ValueError("should be cpu, gpu or gpu:N")
    return None if context == "cpu" else int(match[1] or 0)


def _one_device(context: str) -> str:
    gpu_number(context)
    return context


def _python_flag(peer: str) -> Any:
    return _peer_flag(f"the Python that has {peer} (default: this one)", "PYTHON")


class Benchmark(Settings):
    workloads: tuple[str, ...] = flag(
        (),
        "main (six networks; the default), modern (four of today's), cliffs (other networks and "
        "odd sizes), a network of "
        "either set, or any of the zoo as NAME:BATCH:SIZE",
        "WORKLOAD",
        nargs="*",
        positional=True,
    )
    mode: Literal["training", "inference", "both"] = flag(
        "both", "training, inference (at batch 1 and 32, unless BATCH is given) or both", "MODE"
    )
    threads: CoreCount | None = flag(
        None, "for every program (default: FEI_NUM_THREADS, or the cores that may be used)", "N"
    )
    context: Annotated[str, AfterValidator(_one_device)] = flag(
        "cpu",
        "the device of every program; a GPU changes three defaults, to --mode training --rounds 1 "
        "--peers pytorch",
        "DEVICE",
    )
    dtype: Dtype = flag(
        "float32", "or bfloat16, and on a GPU float16 or auto, which PyTorch autocasts to", "TYPE"
    )
    frozen_dtype: FrozenDtype = flag(
        "float32",
        "ours, with --mode inference on the CPU; the peers then run both in float32 and in their "
        "own narrow types",
        "TYPE",
    )
    cuda_graph: bool = flag(False, "capture our step, and torch.compile's (reduce-overhead)")
    rounds: PositiveInt = flag(3, "how many turns each program gets at each workload", "N")
    seconds: NonNegativeFloat = flag(
        1.5, "how long a turn times steps for; it times three at least", "S"
    )
    timeout: PositiveFloat = flag(1200, "the seconds after which a turn has failed", "S")
    profile: bool = flag(False, "give time, GFLOP/s and GB/s by kernel, and run no peer")
    json_file: Location | None = flag(None, "write every figure here", "FILE", short="--json")
    markdown: Location | None = flag(None, "write the tables here", "FILE")
    peers: tuple[PeerName, ...] | None = _peer_flag(
        "any of pytorch, compile (torch.compile), mxnet and onnxruntime, or none (default: all)",
        "PEER",
        nargs="+",
    )
    torch_python: Source | None = _python_flag("PyTorch")
    mxnet_python: Source | None = _python_flag("MXNet")
    onnxruntime_python: Source | None = _python_flag("ONNX Runtime")

    @model_validator(mode="before")
    @classmethod
    def _short_on_a_gpu(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Every turn starts CUDA anew, and time on a GPU is dear."""
        is_on_gpu = str(given.get("context")).startswith("gpu")
        return _GPU_DEFAULTS | given if is_on_gpu else given

    @model_validator(mode="after")
    def _check_device(self) -> Self:
        if not self.is_on_gpu and (self.cuda_graph or self.dtype in ("float16", "auto")):
            raise ValueError("--cuda-graph, and --dtype float16 or auto, need --context gpu")
        if self.is_narrow and (self.is_on_gpu or self.mode != "inference"):
            raise ValueError("--frozen-dtype needs --mode inference, on the CPU")
        return self

    @property
    def is_narrow(self) -> bool:
        return self.frozen_dtype != "float32"

    @property
    def is_on_gpu(self) -> bool:
        return self.context != "cpu"
