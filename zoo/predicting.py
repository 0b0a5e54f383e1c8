"""Putting trained weights to use on pictures."""

import logging
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.base.checks import whole_number
from session.config import Config, FrozenDtype
from session.data import Dataset, Loader, Preprocessing
from session.data.given import Pictures, as_dataset
from session.data.labels import Task
from session.data.survey import levels_of
from session.errors import ConfigError, WeightsError
from session.models.model import core_of
from session.models.session import Session, load_arrays
from session.training.resident import in_bytes, is_on_gpu
from session.weights.stored import PathLike
from zoo.assembly import Assembly, assemble, check_model
from zoo.doubt import UNFAMILIAR, UNSURE, Novelty, wavers_between_classes, wavers_on_a_tag
from zoo.weights.opening import Pretrained, open_weights

logger = logging.getLogger(__name__)


class Predictor:
    """A trained model, with the preprocessing that it was trained with.

    `weights` is a file, a run folder or a hub name; `model` is needed only where they do not tell
    their network. Pictures are paths, folders, PIL images or uint8 RGB or grey arrays, one or many;
    or a `Dataset`. `context` and `frozen_dtype` are those of a `Config`.

    Attributes:
        preprocessing: How a picture becomes the input. It may be replaced.
    """

    def __init__(
        self,
        weights: PathLike,
        *,
        model: str | None = None,
        batch_size: int = 32,
        context: str | tuple[str, ...] = "auto",
        frozen_dtype: FrozenDtype = "float32",
    ) -> None:
        self._batch_size = whole_number("batch_size", batch_size, least=1)
        self._config = partial(Config, context=context, frozen_dtype=frozen_dtype)
        if model:
            check_model(model)
        opened = open_weights(weights)
        self._source = opened.source
        self._network = network = assemble(model, opened, classes=None)
        if network.preprocessing is None:
            raise WeightsError(
                f"{weights}: the network's input, {network.input_shape}, is no image."
            )
        self.preprocessing: Preprocessing = network.preprocessing
        self._session: Session | None = None
        self._opened(opened)

    def _opened(self, weights: Pretrained) -> None:
        """Tells what had to be assumed. The commands have their own way."""
        for guess in filter(None, (weights.size_note, weights.pixel_note)):
            logger.warning("%s: %s", weights.source, guess)

    @property
    def task(self) -> Task | None:
        """What `predict` gives: "classes", "tags" or "number". None if there is only `embed`."""
        network = self._network
        is_other = network.ending == "values" and network.task != "number"
        return network.task if network.classes and not is_other else None

    @property
    def classes(self) -> tuple[str, ...]:
        """The class or tag of each column of `predict`. Empty for a number."""
        return self._network.classes if self.task in ("classes", "tags") else ()

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The probability above which each tag is given. Empty for other tasks."""
        return self._network.thresholds

    def predict(self, pictures: Pictures) -> NDArray[np.float32]:
        """The probability of each class or tag, (N, K); or the number in its own units, (N,)."""
        self._require_task()
        batches = self._outputs(as_dataset(pictures), self._network.logits.name)
        return np.concatenate([self._ended(logits).astype(np.float32) for (logits,) in batches])

    def predict_with_doubt(
        self, pictures: Pictures
    ) -> tuple[NDArray[np.float32], NDArray[np.str_]]:
        """What `predict` gives, and for each picture "", "unsure" or "unfamiliar".

        Only a model of the automatic recipe can tell what is unfamiliar. Others log a warning.
        """
        self._require_task()
        predictions, doubts = zip(*self._doubted(as_dataset(pictures)), strict=True)
        return np.concatenate(predictions, dtype=np.float32), np.concatenate(doubts)

    def embed(self, pictures: Pictures) -> NDArray[np.float32]:
        """The features that enter the head, (N, F)."""
        batches = self._outputs(as_dataset(pictures), self._network.embedding)
        return np.concatenate([embeddings for (embeddings,) in batches])

    def _require_task(self) -> None:
        if self.task is None:
            why = self._network.unknown_head or "the network gives no classes, tags or number."
            raise ConfigError(f"{self._source}: {why} Fine-tune it, or call embed.")

    def _doubted(self, pictures: Dataset) -> Iterator[tuple[NDArray[Any], NDArray[np.str_]]]:
        """Each batch's predictions and doubts."""
        network, novelty = self._network, self._novelty
        for logits, embeddings in self._outputs(pictures, network.logits.name, network.embedding):
            predictions, doubts = self._ended(logits), np.full(len(logits), "")
            if network.ending == "softmax":
                doubts = np.where(wavers_between_classes(predictions), UNSURE, doubts)
            elif network.ending == "sigmoid":
                wavers = wavers_on_a_tag(predictions, self.thresholds or (0.5,))
                doubts = np.where(wavers, UNSURE, doubts)
            if novelty:
                doubts = np.where(novelty.is_unfamiliar(embeddings), UNFAMILIAR, doubts)
            yield predictions, doubts

    @cached_property
    def _novelty(self) -> Novelty | None:
        if (memory := self._network.memory) and memory.familiar:
            return Novelty(memory.familiar)
        lack = (
            f"{self._source}: cannot tell which pictures are unfamiliar, as only a model of the "
            "automatic recipe (finetune with neither -p nor -m) stores what its own were like."
        )
        if self.task == "number":
            raise ConfigError(f"{lack} A number has no other kind of doubt.")
        logger.warning("%s It marks only the unsure ones, and may be too sure of others.", lack)
        return None

    def _outputs(self, pictures: Dataset, *nodes: str) -> Iterator[list[NDArray[np.float32]]]:
        """The values of those nodes, a batch at a time."""
        network, transforms = self._network, self._preprocessing_for(pictures).transforms()
        session = self._session_for(min(self._batch_size, len(pictures)))
        names, done = (network.input_name, f"{network.input_name} label"), 0
        loader = Loader(
            pictures, self._batch_size, transforms=transforms, names=names, cache_bytes=0
        )
        for batch in in_bytes(loader) if is_on_gpu(core_of(session)) else loader:
            images = {network.input_name: batch[network.input_name]}
            outputs = session.forward_only(images, nodes)
            rows = [x.reshape(*x.shape[:2], -1).mean(axis=2) for x in outputs]  # maps to vectors
            if not (is_finite := np.isfinite(rows[0]).all(axis=1)).all():
                raise WeightsError(
                    f"{pictures.name_of(done + int(is_finite.argmin()))}: {self._source} gives NaN "
                    "or infinity for it. Check the input's mean, deviation and scale, or use "
                    "earlier weights."
                )
            done += len(is_finite)
            yield rows

    def _preprocessing_for(self, pictures: Dataset) -> Preprocessing:
        """A model of version 1 has levels that it does not state, and only for picture files."""
        known = self._network.levels
        if self.preprocessing.levels or not (known and levels_of(pictures)):
            return self.preprocessing
        return self.preprocessing.model_copy(update={"levels": known})

    def _ended(self, logits: NDArray[np.float32]) -> NDArray[Any]:
        """A sigmoid weighs each logit against 0, and a softmax against all of its row."""
        wide = logits.astype(np.float64)
        match self._network.ending:
            case "values":
                return logits[:, 0]
            case "sigmoid":
                return np.exp(-np.logaddexp(0, -wide))
        return np.asarray(np.exp(wide - np.logaddexp.reduce(wide, axis=1, keepdims=True)))

    def _session_for(self, count: int) -> Session:
        name = self._network.input_name
        shape = (count, self.preprocessing.channels, *self.preprocessing.size)
        bound = self._session.config.data[name] if self._session else (0,)
        if self._session is None or bound[0] < count or bound[1:] != shape[1:]:
            session = Session(self._network.logits, self._config(data={name: shape}))
            load_arrays(session, self._network.arrays, source=self._source)
            self._session = session
        return self._session


def network_of(predictor: Predictor) -> Assembly:
    return predictor._network


def rows_for(predictor: Predictor, pictures: Dataset, *, embeds: bool) -> Iterator[NDArray[Any]]:
    """Each picture's row of `embed` or of `predict`, as soon as its batch is done."""
    network = predictor._network
    node = network.embedding if embeds else network.logits.name
    for (outputs,) in predictor._outputs(pictures, node):
        yield from outputs if embeds else predictor._ended(outputs)


def doubted_rows(predictor: Predictor, pictures: Dataset) -> Iterator[tuple[NDArray[Any], str]]:
    """Likewise each picture's row of `predict`, with its doubt."""
    for predictions, doubts in predictor._doubted(pictures):
        yield from zip(predictions, doubts.tolist(), strict=True)
