"""What a run gives to the user's own programs, and the spellings that it takes from them."""

from pathlib import Path

import numpy as np
import pytest

import zoo
from experiments.settings.config_file import read_experiment
from experiments.settings.experiment import Experiment
from session import ModelInfo, Session, data
from session.errors import DataError, WeightsError
from session.weights.stored import read_weights
from tests.experiments.helpers import changed, metrics_of, refusal, succeeds

GREEN = np.broadcast_to(np.uint8([30, 220, 30])[:, None, None], (1, 3, 8, 8))


def test_a_run_folder_loads_as_its_best_weights(trained):
    assert changed(trained / "best.params", trained / "last.params")
    loaded, best = Session.load(trained).get_params(), read_weights(trained / "best.params").arrays
    assert all(np.array_equal(loaded[name], array) for name, array in best.items())
    with pytest.raises(WeightsError, match="is a folder without a run's best.params"):
        Session.load(trained.parent)


def test_raw_pixels_are_refused_by_a_model_that_takes_normalised_ones(trained):
    session = Session.load(trained)
    with pytest.raises(DataError, match=r"raw uint8 pixels.*mean \(0.485, 0.456, 0.406\)"):
        session.forward_only({"x": GREEN})
    loader = data.Loader(
        data.from_arrays(GREEN), 1, transforms=session.info.preprocessing.transforms()
    )
    assert session.info.classes[session.forward_only(next(iter(loader)))[0].argmax()] == "green"


@pytest.mark.parametrize(
    "info", [None, ModelInfo(), ModelInfo(preprocessing=data.Preprocessing(8, raw_pixels=True))]
)
def test_a_model_that_takes_raw_pixels_or_does_not_say_takes_bytes(trained, info):
    session = Session.load(trained)
    session.info = info
    as_floats = session.forward_only({"x": GREEN.astype(np.float32)})
    np.testing.assert_array_equal(session.forward_only({"x": GREEN}), as_floats)


def test_our_mxnet_export_is_read_back_with_its_input_classes_and_marks(trained, pictures):
    flags = "--mean", 0.1, 0.2, 0.3, "--std", 0.5, "--image-size", "12x10"
    succeeds("export", trained, "--out", "m.params", *flags)
    Path("m-synset.txt").unlink()
    opened = zoo.Predictor("m-0000.params")
    assert opened.preprocessing == data.Preprocessing((12, 10), mean=(0.1, 0.2, 0.3), std=0.5)
    assert opened.classes == ("blue", "green", "red")
    assert Session.load("m-0000.params").config.data == {"data": (1, 3, 12, 10)}
    scored = succeeds(
        "finetune", "-p", "m-0000.params", "--data", pictures, "--epochs", 0, "--dry-run"
    )
    assert "24 of the 30 validation pictures" in scored.out
    assert "Assumed" not in scored.out


def test_save_says_when_the_last_weights_are_not_the_best(tiny):
    ran = succeeds("finetune", *tiny, "--epochs", 8, "--out", "run", "--save", "w.params")
    score = metrics_of(Path("run"))[-1]["val_acc"]
    said = f"the weights of the last epoch (val_acc {score:.2%}), not those of the best"
    assert said in " ".join(ran.out.split())
    assert not changed("w.params", "run/last.params")


def test_choices_are_taken_in_any_case_and_other_text_is_kept():
    choices = {"optimizer": "SGD", "schedule": "Cosine", "augment": "NONE", "context": "CPU:0"}
    choices |= {"best_by": "Val_F1", "dtype": "Float32", "kv_store": "Local", "fit": "Pad"}
    lines = [f'{name} = "{word}"' for name, word in (choices | {"data": "Photos"}).items()]
    Path("mine.toml").write_text("\n".join(lines))
    lower = {name: word.lower() for name, word in choices.items()}
    assert read_experiment(Path("mine.toml")) == Experiment(data="Photos", **lower)
    assert "--optimizer is 'Lion'" in refusal("finetune", "--optimizer", "Lion")


def test_flags_are_taken_in_any_case(tiny):
    flags = "--optimizer", "AdamW", "--freeze", "Body", "--lr-scale", "HEAD=2", "--dry-run"
    plan = succeeds("finetune", *tiny, *flags).out
    assert "adamw at 0.1" in plan
    assert "12 of 14 parameters" in plan
