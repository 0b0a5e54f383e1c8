"""Writes trained weights in another program's format, chosen by the suffix of --out.

python -m experiments.export tuned.params --out model.onnx
python -m experiments.export tuned.params --out model.safetensors    # for timm
python -m experiments.export tuned.params --out model-0000.params    # for MXNet
"""

from experiments.cli.command import command
from experiments.settings.uses import Export

main = command("export", __doc__, Export, "experiments.inference.exporting:export")

if __name__ == "__main__":
    raise SystemExit(main())
