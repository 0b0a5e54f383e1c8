"""Fine-tunes a pretrained network on your own pictures.

    python -m experiments.finetune --data photos/ -p timm/resnet18.a1_in1k

The data may be a folder for each class, with or without train/ and val/ above them,
a CSV or .lst list, a .rec file, arrays, or an archive or URL of any of these.
"""

from collections.abc import Sequence

from experiments.cli.training import train_from_flags


def main(argv: Sequence[str] | None = None) -> int:
    return train_from_flags("finetune", __doc__, argv)


if __name__ == "__main__":
    raise SystemExit(main())
