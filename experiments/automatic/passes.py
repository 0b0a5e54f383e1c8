"""Passes over the pictures, within the time and the memory that a run has."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from experiments.automatic.budget import AUDIT_SECONDS_A_PICTURE, SLOWDOWNS, Budget, minutes_for
from experiments.automatic.display import Display
from experiments.automatic.preparing import Start
from experiments.probing.features import Extractor, Pass, table_dtype
from experiments.probing.heads import bytes_a_picture
from experiments.settings.resolving import contexts
from experiments.terminal.screen import Screen
from experiments.terminal.text import duration
from session.base.arrays import Array
from session.config import FrozenDtype
from session.data import Dataset
from session.errors import ConfigError
from session.parallel import ranks
from zoo.backbones import Backbone

_MOST_BYTES = 1200 << 20
_LEAST_PICTURES, _LEAST_A_CLASS = 32, 2


class Passes:
    """Each gives the features of the first pictures of a data set, which must be a fair sample.

    Attributes:
        pace: The seconds that the first backbone took for a picture, unless all were in the cache.
        was_short_of_time: Whether the clock has cut a pass short, or ruled one out.
    """

    def __init__(self, start: Start, budget: Budget, screen: Screen, display: Display) -> None:
        self.pace: float | None = None
        self.was_short_of_time = False
        self._experiment = start.experiment
        self._dtype = start.experiment.frozen_dtype or "float32"
        self._kept_as = table_dtype(start.sizes[0])  # by the whole set, as a resume must agree
        self._budget, self._screen, self._display = budget, screen, display
        self._is_asked_to_stop = False
        self._stops_at_once = False
        self._has_forecast = False

    def ask_to_stop(self, number: int) -> None:
        will_not_wait = self._is_asked_to_stop and number == signal.SIGINT
        if will_not_wait or self._stops_at_once:
            raise KeyboardInterrupt
        self._is_asked_to_stop = True

    @contextmanager
    def stopping_at_once(self) -> Iterator[None]:
        """For a download, which may take minutes. Several ranks can only stop together."""
        self._stops_at_once = ranks().size == 1
        try:
            yield
        finally:
            self._stops_at_once = False

    def stop_if_asked(self) -> None:
        if any(ranks().gather(self._is_asked_to_stop, "looking for Ctrl-C")):
            raise KeyboardInterrupt

    def may_audit(self) -> bool:
        """The audit may share the time that is kept for the report."""
        return not self._is_asked_to_stop and self._budget.left > -self._budget.spare / 2

    def first(self, backbone: Backbone, train: Dataset, val_count: int) -> Array:
        """Of as many training pictures as leave time to fit a head and to validate it."""
        goes_on = partial(self._first_goes_on, train=train, val_count=val_count)
        if (most := most_pictures(backbone, train)) < len(train):
            self._screen.warn(
                f"There is room in memory for {most:,} of the {len(train):,} training pictures, "
                "so the model gets no more. Fine-tuning with -p can take them all."
            )
        return self.training(backbone, train.subset(np.arange(min(len(train), most))), goes_on)

    def later(self, backbone: Backbone, train: Dataset, val_count: int) -> Array | None:
        """Of all training pictures; or None, as soon as it is plain that they do not fit."""

        def goes_on(progress: Pass) -> bool:
            if progress.pace is None:
                return True
            validation = val_count * progress.pace * SLOWDOWNS[self._dtype]
            return self._budget.pictures_that_fit(progress, validation) >= progress.total

        features = self.training(backbone, train, goes_on)
        return features if len(features) == len(train) else None

    def may_fit(self, cost: float, train_count: int, val_count: int) -> bool:
        """A guess that spares a download. `cost` is a multiple of the first backbone's."""
        pictures = train_count + val_count * SLOWDOWNS[self._dtype]
        seconds = cost * (self.pace or 0) * pictures
        fits: bool = ranks().broadcast(seconds < self._budget.left, "reading the clock")
        self.was_short_of_time |= not fits
        return fits

    def training(
        self, backbone: Backbone, train: Dataset, goes_on: Callable[[Pass], bool] = lambda _: True
    ) -> Array:
        self._display.begin(backbone.title)
        return self._run(backbone, train, self._dtype, self._kept_as, goes_on)

    def validation(self, backbone: Backbone, val: Dataset) -> Array:
        """In float32, as `predict` works, so that the score is that of the saved model."""

        def goes_on(progress: Pass) -> bool:
            return progress.done < _LEAST_PICTURES or self._budget.left > 0

        self._display.begin("Validating")
        fitting = val.subset(np.arange(min(len(val), most_pictures(backbone, val) // 4)))
        return self._run(backbone, fitting, "float32", np.float32, goes_on)

    def _run(
        self,
        backbone: Backbone,
        pictures: Dataset,
        frozen_dtype: FrozenDtype,
        dtype: type[np.floating],
        goes_on: Callable[[Pass], bool],
    ) -> Array:
        def watch(progress: Pass) -> bool:
            self.stop_if_asked()
            self._budget.discount(progress.setup_seconds)
            self._display.show(progress)
            return ranks().on_first(partial(goes_on, progress), "reading the clock")

        extractor = Extractor(
            backbone,
            context=contexts(self._experiment.context),
            frozen_dtype=frozen_dtype,
            batch_size=self._experiment.batch_size,
        )
        features = extractor.features(pictures, dtype, watch)
        self.was_short_of_time |= len(features) < len(pictures)
        return features

    def _first_goes_on(self, progress: Pass, train: Dataset, val_count: int) -> bool:
        if (pace := progress.pace) is None or self._budget.minutes is None:
            return True
        self.pace, budget = pace, self._budget
        validation = val_count * pace * SLOWDOWNS[self._dtype]
        auditing = AUDIT_SECONDS_A_PICTURE * progress.done
        fitting = budget.pictures_that_fit(progress, budget.validation_share(validation) + auditing)
        least = max(_LEAST_PICTURES, _LEAST_A_CLASS * len(train.classes) * (train.task != "tags"))
        least = min(least, progress.total)
        if not self._has_forecast and fitting < progress.total:
            self._has_forecast = True
            seconds = progress.total * pace + validation
            news = (
                f"Not even one pass over all the pictures fits in --minutes {budget.minutes:g}: it "
                f"would take about {duration(seconds)}."
            )
            advice = f"--minutes {minutes_for(progress.total, pace, validation)}"
            if fitting < least:
                raise ConfigError(
                    f"{news} Nor do the {least:,} pictures that a model needs at least. Give "
                    f"{advice} for all, or a smaller --image-size."
                )
            self._screen.warn(
                f"{news} The model gets about {fitting:,.0f} of the {len(train):,} training "
                f"pictures, from all classes alike. {advice} would take them all."
            )
        return progress.done < max(fitting, least)


def most_pictures(backbone: Backbone, pictures: Dataset) -> int:
    """As many as have room in memory."""
    return _MOST_BYTES // bytes_a_picture(backbone, pictures, value_bytes=2)
