"""The flags of the command that checks a GPU."""

from pathlib import Path
from typing import Literal, get_args

from pydantic import PositiveFloat

from experiments.settings.flags import Settings, flag
from experiments.settings.model import Location, Source

Part = Literal["driver", "kernels", "benchmark", "tests", "races", "threads"]


class GpuCheck(Settings):
    parts: tuple[Part, ...] = flag(
        (),
        f"any of {', '.join(get_args(Part))} (default: all)",
        "PART",
        nargs="*",
        positional=True,
    )
    out: Location = flag(Path("gpu-check"), "the folder for the logs and the figures", "DIR")
    timeout: PositiveFloat = flag(600, "the seconds after which a step has failed", "S")
    torch_python: Source | None = flag(
        None, "the Python that has PyTorch and timm (default: this one)", "PYTHON"
    )
