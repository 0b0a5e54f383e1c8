"""The commands, on a small DINOv2 of Transformers that has no head."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from session import Config
from session.weights.stored import read_weights
from tests.experiments.helpers import changed, succeeds
from tests.experiments.test_export import predicted
from tests.zoo.test_transformers import write


def test_a_transformer_trains_resumes_predicts_and_exports(pictures, tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    # Compiling a transformer's kernels takes half a minute, and they have tests of their own.
    for module in ("experiments.training.job", "zoo.predicting"):
        monkeypatch.setattr(f"{module}.Config", partial(Config, backend="reference"))
    (tmp_path / "start").mkdir()
    flags = "--data", pictures, "-p", write(tmp_path / "start", "transformers_dinov2_headless")
    flags += "--image-size", 8, "--schedule", "constant", "--head-epochs", 0, "--freeze", 1
    flags += "--augment", "crop"
    succeeds("finetune", *flags, "--epochs", 2, "--out", "whole")
    succeeds("finetune", *flags, "--epochs", 1, "--out", "parts")
    Path("first.params").write_bytes(Path("parts/last.params").read_bytes())
    succeeds("finetune", "--resume", "--epochs", 2, "--out", "parts")
    assert not changed("whole/last.params", "parts/last.params")
    moved = changed("first.params", "whole/last.params")
    fixed = {*read_weights("first.params").arrays} - {*moved}
    assert {"features.0.positions", "features.1.0.scale2"} <= fixed
    assert {"features.1.1.query.weight", "features.1.1.scale2", "output.weight"} <= {*moved}

    picture = pictures / "green" / "0.png"
    succeeds("predict", "start", picture, "--embeddings", "--out", "e.csv")
    assert Path("e.csv").read_text().splitlines()[0].endswith(",e23")

    succeeds("export", "whole", "--out", "m.onnx")
    model = onnxruntime.InferenceSession("m.onnx")
    image = np.asarray(Image.open(picture), np.float32).transpose(2, 0, 1)
    (found,) = model.run(None, {"x": image[None]})
    classes = json.loads(model.get_modelmeta().custom_metadata_map["classes"])
    expected = predicted("whole", picture)
    assert dict(zip(classes, found[0], strict=True)) == pytest.approx(expected, abs=1e-5)
