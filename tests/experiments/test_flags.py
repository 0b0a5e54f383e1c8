import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import get_args

import pytest

import experiments
from experiments.cli import installation
from experiments.cli.console import COMMANDS
from experiments.cli.installation import DEPENDENCIES
from experiments.settings.in_python import Augmentation
from session.data.preprocessing import PRESETS
from tests.experiments.helpers import refusal, succeeds

ROOT = Path(__file__).parents[2]
MODEL = "-h --help -m --model --image-size --mean --std --raw-pixels --no-raw-pixels --bgr --no-bgr"
MODEL += " --fit --levels"
TRAINING = f"""{MODEL} -p --pretrained --freeze --data --limit --val-fraction --skip-bad --recipe
    --split-by
    --epochs --head-epochs --batch-size --accumulate --optimizer --lr --lr-scale --schedule
    --task --label --images --val --group --exclude
    --momentum --weight-decay --clip-norm --label-smoothing --class-weights --augment --best-by
    --patience --seed --context --dtype --processes --out --save --tensorboard --resume --dry-run
    --checkpoint-seconds --config --new-head --layer-decay --frozen-dtype"""
FLAGS = {
    "cifar10": TRAINING,
    "finetune": f"{TRAINING} --minutes --backbones --train-limit --val-limit",
    "mnist": f"""{TRAINING} --network --data-dir --gpus --num-examples --model-prefix --num-epochs
        --load-epoch --kv-store --lr-factor --lr-factor-epoch --dataset""",
    "audit": """-h --help --data --out --backbones --task --label --images --val --group --limit
        --val-fraction --split-by --skip-bad --exclude --image-size --fit --levels --context
        --frozen-dtype""",
    "predict": f"""{MODEL} --out --top --doubt --embeddings --skip-bad --batch-size --context
        --frozen-dtype""",
    "export": f"{MODEL} --out",
    "compare": "-h --help",
    "cache": "-h --help --clear",
    "gpu": "-h --help --out --timeout --torch-python",
}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("name", FLAGS)
def test_each_command_keeps_its_flags(name):
    entries = re.findall(r"^  (-\S.*?)(?:  |$)", succeeds(name, "--help").out, re.MULTILINE)
    listed = {flag for entry in entries for flag in re.findall(r"(?<!\S)--?[a-z-]+", entry)}
    assert listed == set(FLAGS[name].split())


def test_the_package_keeps_its_public_names():
    assert experiments.__all__ == ["Experiment", "Result", "run"]
    assert all(callable(getattr(experiments, name)) for name in experiments.__all__)


def test_augment_offers_every_preset_of_the_library():
    assert get_args(Augmentation) == PRESETS


def test_help_imports_neither_the_library_nor_numpy():
    ran = python(
        "-c",
        "import importlib, sys\n"
        f"for name in {list(FLAGS)}:\n"
        "    try: importlib.import_module('experiments.' + name).main(['--help'])\n"
        "    except SystemExit: pass\n"
        "sys.exit(sorted({'session', 'zoo', 'numpy', 'rich'} & set(sys.modules)) or 0)",
    )
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("name", FLAGS)
def test_a_bare_clone_gives_the_install_line(name):
    ran = python("-S", "-E", "-m", f"experiments.{name}", "--help")
    assert ran.returncode == 2
    assert "python -m pip install ." in ran.stderr
    assert "Traceback" not in ran.stderr


def test_the_environment_that_make_set_up_is_offered(monkeypatch, capsys):
    monkeypatch.setattr(installation, "DEPENDENCIES", ("no_such_package",))
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/activate").touch()
    with pytest.raises(SystemExit):
        installation.require_dependencies()
    assert "source .venv/bin/activate" in capsys.readouterr().err


def test_the_install_line_is_given_for_exactly_the_declared_dependencies():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    owners = packages_distributions()
    assert {plain(owners[name][0]) for name in DEPENDENCIES} == set(map(plain, declared))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--epochs -1", "--epochs is '-1': should be greater than or equal to 0"),
        ("--lr nan", "--lr is 'nan': should be a finite number"),
        ("--batch-size many", "--batch-size is 'many': should be a valid integer"),
        ("--optimizer rmsprop", "'sgd', 'adam' or 'adamw'"),
        ("--mean 0.5 0.5", "three numbers"),
        ("--std 1 0 1", "--std is '0': should be greater than 0"),
        ("--image-size 1x2x3", "height and width"),
        ("--lr-scale head", "RULE=FACTOR"),
        ("--new-head", "needs weights from -p"),
        ("--context tpu", "auto, cpu, cpu:N, gpu or gpu:N"),
        ("--epochs 2 --head-epochs 3", "--head-epochs 3 is more than --epochs 2"),
        ("--resume", "--resume needs --out"),
        ("--epoch 3", "unrecognized arguments: --epoch 3"),
        ("-m resnet81", "Did you mean 'resnet18'"),
        ("-m resnext -p weights.params", "`make weights.params`"),
        ("-m resnet20 --freeze features.0.wieght", "Did you mean 'features.0.weight'"),
        ("-m lenet --image-size 8", "Give --image-size 28x28"),
        ("-m resnet18 -p timm/resnet18.a1_in1k --freeze boddy", "The presets are fei, stem"),
        ("-m resnet20 --freeze *", "leaves nothing to train"),
        ("-m resnet20 --lr-scale fc.*=10", "--lr-scale: 'fc.*' matches none"),
        ("-p timm/resnet18.a1_in1k --data nowhere", "nowhere"),
        ("-p timm/resnet18.a1_in1k --context gpu:99", "gpu"),
        ("--context cpu --dtype float16", '"float16" needs a GPU'),
        ("--mean 123 117 104", "add --raw-pixels"),
        ("--save .", "--save . is a folder"),
        ("--save model.onnx", "experiments.export"),
        ("--out run --save run/best.params", "the run itself uses"),
        ("--resume --out nowhere", "nowhere: holds no run"),
        ("--config nothing.toml", "nothing.toml"),
    ],
)
def test_a_mistake_is_refused_before_any_download_or_file(flags, message, tmp_path):
    assert message in refusal("cifar10", *flags.split())
    assert not list(tmp_path.iterdir())


def test_finetune_asks_for_what_it_cannot_guess(pictures):
    assert "--data" in refusal("finetune", "-m", "resnet20")
    assert "-p timm/resnet18.a1_in1k" in refusal("finetune", "--data", pictures, "--epochs", 2)


@pytest.mark.parametrize("name", COMMANDS)
def test_fei_reaches_each_command(name):
    assert f"experiments.{name} " in succeeds("cli.console", name, "--help").out
