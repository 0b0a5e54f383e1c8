"""Writes trained weights in another program's format, chosen by the suffix of --out.

python -m experiments.export tuned.params --out model.onnx
python -m experiments.export tuned.params --out model.safetensors    # for timm
python -m experiments.export tuned.params --out model-0000.params    # for MXNet
"""

from collections.abc import Sequence

from experiments.cli.command import exit_status
from experiments.settings.flags import read_flags, validated
from experiments.settings.uses import Export


def main(argv: Sequence[str] | None = None) -> int:
    given = read_flags(Export, "export", __doc__, argv)
    from experiments.inference.exporting import export  # slow to import, so after --help

    return exit_status(lambda: export(validated(Export, given)))


if __name__ == "__main__":
    raise SystemExit(main())
