"""Fine-tunes a pretrained network on your own pictures.

    python -m experiments.finetune --data photos/ -p timm/resnet18.a1_in1k

The data may be a folder for each class, with or without train/ and val/ above them,
a CSV or .lst list, a .rec file, arrays, or an archive or URL of any of these.
"""

from functools import partial

from experiments.cli.training import train_from_flags

main = partial(train_from_flags, "finetune", __doc__)

if __name__ == "__main__":
    raise SystemExit(main())
