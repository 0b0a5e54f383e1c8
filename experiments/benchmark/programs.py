"""The programs that are timed, and where each is installed."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from experiments.benchmark.settings import Benchmark
from experiments.benchmark.workloads import Workload
from experiments.settings.flags import flag_name
from session.errors import ConfigError, FormatError
from session.formats.onnx import require_onnx


@dataclass(frozen=True)
class Program:
    """`training` and `inference` list the variants worth trying, of which the fastest counts."""

    title: str
    worker: str
    package: str
    training: tuple[str, ...] = ()
    inference: tuple[str, ...] = ()
    python: str = sys.executable

    def variants(self, workload: Workload) -> tuple[str, ...]:
        if self.package == "mxnet" and not workload.has_symbol:
            return ()
        return self.training if workload.training else self.inference


OURS = Program("fei-session", "ours", "session", ("default",), ("default",))
ONNX_RUNTIME = Program("ONNX Runtime", "onnx_peer", "onnxruntime", inference=("default",))
_LAYOUTS = ("channels_last", "nchw")
PEERS = {
    "pytorch": Program("PyTorch", "torch_peer", "torch", _LAYOUTS, (*_LAYOUTS, "frozen")),
    "compile": Program("torch.compile", "torch_peer", "torch", training=("compile",)),
    "mxnet": Program("MXNet", "mxnet_peer", "mxnet", training=("default",)),
    "onnxruntime": ONNX_RUNTIME,
}
#: Dynamic int8 finds its scales as it runs, and static int8 beforehand, from the timed batch.
_IN_NARROW_TYPES = {
    "torch": ("bfloat16", "dynamic int8"),
    "onnxruntime": ("dynamic int8", "static int8"),
}
_SEES_A_GPU = {
    "torch": "torch.cuda.is_available()",
    "mxnet": "mxnet.context.num_gpus()",
    "onnxruntime": "'CUDAExecutionProvider' in onnxruntime.get_available_providers()",
}


def find_peers(
    settings: Benchmark, workloads: Sequence[Workload]
) -> tuple[list[Program], list[str]]:
    """The chosen peers that can run, and a sentence on each of the others."""
    found, absent = [], []
    for name, peer in PEERS.items():
        if settings.peers is not None and name not in settings.peers:
            continue
        if not any(map(peer.variants, workloads)):
            if settings.peers:
                mode = "training" if peer.training else "inference"
                absent.append(
                    f"{peer.title} is not measured: it is a peer in {mode} only"
                    + (", on networks that it can express." if peer.package == "mxnet" else ".")
                )
            continue
        peer = replace(peer, python=_interpreter(settings, f"{peer.package}_python"))
        if reason := _why_absent(peer, settings):
            absent.append(f"{peer.title} is not measured. {reason}")
        else:
            found.append(peer)
            if settings.is_narrow:
                narrow = _IN_NARROW_TYPES[peer.package]
                found.append(replace(peer, title=f"{peer.title}, narrow", inference=narrow))
    return found, absent


def _interpreter(settings: Benchmark, setting: str) -> str:
    if (given := getattr(settings, setting)) is None:
        return sys.executable
    if (path := shutil.which(given)) is None:
        raise ConfigError(
            f"{flag_name(setting)} is {given!r}, which is not a program. Give a Python, such as "
            "bin/python of a virtual environment."
        )
    return str(Path(path).absolute())  # Following its link would leave the virtual environment.


def _holds(peer: Program, imports: str, condition: str) -> bool:
    command = [peer.python, "-c", f"import sys, {imports}; sys.exit(not ({condition}))"]
    return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode


def _why_absent(peer: Program, settings: Benchmark) -> str | None:
    if settings.dtype != "float32" and peer.package != "torch":
        return f"It is a peer in float32 only, not in {settings.dtype}."
    if not _holds(peer, "importlib.util", f"importlib.util.find_spec({peer.package!r})"):
        return (
            f"{peer.python} lacks the package {peer.package}. Install it, or give "
            f"--{peer.package}-python."
        )
    if settings.is_on_gpu and not _holds(peer, peer.package, _SEES_A_GPU[peer.package]):
        return f"The {peer.package} of {peer.python} cannot use a GPU."
    if peer.title == ONNX_RUNTIME.title:
        try:
            require_onnx()
        except FormatError as error:
            return str(error)
    return None
