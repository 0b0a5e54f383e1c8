"""The part of the report that shows where the model looked when it was most wrong."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from experiments.report.contents import Report
from experiments.report.markup import Markup, section
from experiments.report.mistakes import Mistake
from experiments.report.pictures import as_rgb, card, file_name, gallery, thumbnail
from session import Config
from session.base.arrays import Array
from session.data import Dataset, Loader, Preprocessing
from session.errors import SessionError
from zoo.evidence import Evidence
from zoo.predicting import Predictor, network_of

_TITLE = "Where it looked"
_MOST_PICTURES = 6
_MOST_FLOPS = 200e9  # about two seconds of two cores
_GLOW = np.array([255, 140, 0]).reshape(3, 1, 1)
_MEANINGS = {
    "classes": "spoke most for the wrong class, and against the true one",
    "tags": "spoke most for the tag named: why it was added, or what came nearest if it was missed",
    "number": "pushed the number most to the wrong side",
}


def where_it_looked(report: Report, worst: Sequence[Mistake]) -> Markup:
    if not worst:
        return Markup()
    if report.weights is None:
        return _left_out("The run was cut short.")
    try:
        return _looked(report, report.weights, worst[:_MOST_PICTURES])
    except SessionError as error:  # the scores must not be lost for the sake of an illustration
        return _left_out(str(error))


def _looked(report: Report, weights: Path, worst: Sequence[Mistake]) -> Markup:
    predictor, val = Predictor(weights), report.val
    network, preprocessing = network_of(predictor), predictor.preprocessing
    config = Config(
        data={network.input_name: (len(worst), preprocessing.channels, *preprocessing.size)},
        context=report.experiment.context.split(",")[0],  # whose kernels the run has compiled
        dtype=report.experiment.dtype,
        frozen_dtype=report.experiment.frozen_dtype or "float32",
    )
    evidence = Evidence(network, config)
    if (flops := evidence.flops()) > _MOST_FLOPS:
        worst = worst[: int(len(worst) * _MOST_FLOPS / flops)]
    if not worst:
        return _left_out("With a network and pictures this large, it would take too long.")
    directions = np.zeros((len(worst), len(network.classes)), np.float32)
    for row, mistake in zip(directions, worst, strict=True):
        row[list(mistake.direction)] = list(mistake.direction.values())
    pictures = val.subset([mistake.index for mistake in worst])
    maps = evidence.maps(_prepared(pictures, preprocessing), directions)
    plain = {"mean": (0.0,), "std": (1.0,), "raw_pixels": True, "bgr": False}
    seen = _prepared(pictures, preprocessing.model_copy(update=plain))
    cards = []
    for mistake, image, heat in zip(worst, seen, maps, strict=True):
        pair = [thumbnail(image, mistake.truth), thumbnail(_lit(image, heat), "where it looked")]
        cards.append(card(pair, mistake.truth, mistake.sought, file_name(val, mistake.index)))
    caption = (
        f"The worst mistakes as the model got them. Orange is what {_MEANINGS[str(val.task)]}. "
        "If that is often the background, the model may have learnt a shortcut."
    )
    return gallery(_TITLE, caption, cards, of_pairs=True)


def _prepared(pictures: Dataset, preprocessing: Preprocessing) -> Array:
    loader = Loader(pictures, len(pictures), transforms=preprocessing.transforms(), cache_bytes=0)
    (batch,) = loader
    return np.asarray(batch["x"])


def _lit(image: Array, heat: Array) -> Array:
    """The picture in dim grey, glowing where `heat` is above its median."""
    excess = np.maximum(heat - np.median(heat), 0)
    opacity = 0.75 * excess / (excess.max() or 1)
    return np.asarray(0.7 * as_rgb(image).mean(axis=0) * (1 - opacity) + _GLOW * opacity)


def _left_out(reason: str) -> Markup:
    return section(_TITLE, f"This is left out. {reason}")
