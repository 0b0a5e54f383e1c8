"""Checks a GPU, and times it beside PyTorch.

python -m experiments.gpu
python -m experiments.gpu kernels benchmark --torch-python other/bin/python

Each step is a process with a log of its own, so one that fails or hangs does not stop the others.
The exit status is 1 if any failed. CUDA_VISIBLE_DEVICES chooses the GPU.
"""

from experiments.cli.command import command
from experiments.settings.gpu_check import GpuCheck

main = command("gpu", __doc__, GpuCheck, "experiments.cli.gpu_check:check")

if __name__ == "__main__":
    raise SystemExit(main())
