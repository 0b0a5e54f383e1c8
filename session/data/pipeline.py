"""Runs a list of transforms over the images of one batch."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice

import numpy as np
from numpy.typing import NDArray

from session.data.draws import Purpose, uniform
from session.data.picture_cache import Picture
from session.data.transforms import (
    DRAWS_PER_IMAGE,
    Draws,
    Images,
    Letterbox,
    Levels,
    Resize,
    Transform,
    TransformFunction,
    apply,
    takes_draws,
)
from session.errors import ConfigError, DataError

# Images go through in stacks of about this many values: enough to spread NumPy's cost per call,
# and few enough for the results between transforms to stay in the processor's cache.
_STACK_VALUES = 100_000


class Pipeline:
    def __init__(self, transforms: Iterable[Transform | TransformFunction], seed: int) -> None:
        if not isinstance(transforms, Iterable) or isinstance(transforms, Transform):
            raise ConfigError(f"transforms: expected a list, got {transforms!r}.")
        steps = tuple(transforms)
        # Levels apply as an image is read, so they take no place among the steps and their draws.
        self.levels = next((step.levels for step in steps if isinstance(step, Levels)), None)
        self.transforms = tuple(step for step in steps if not isinstance(step, Levels))
        self.seed = seed
        self._keeps_bytes = False
        for transform in self.transforms:
            if not callable(transform) or isinstance(transform, type):
                raise ConfigError(
                    f"transforms: expected a transform such as Flip(), or a function "
                    f"(image, rng) -> image; got {transform!r}."
                )

    @property
    def is_random(self) -> bool:
        """Whether a sample may come out differently next epoch. A plain function's may."""
        return any(not isinstance(step, Transform) or takes_draws(step) for step in self.transforms)

    def before_last(self) -> "Pipeline":
        """Without the last transform. Its batches stay in bytes, if all their images end so."""
        other = copy.copy(self)
        other.transforms, other._keeps_bytes = self.transforms[:-1], True
        return other

    def draws(self, epoch: int, samples: NDArray[np.int64]) -> list[Draws]:
        """For each transform, a row of random numbers for each sample."""
        return [
            uniform((Purpose.AUGMENT, self.seed, epoch, position), samples, DRAWS_PER_IMAGE)
            if takes_draws(step)
            else np.empty((len(samples), 0))
            for position, step in enumerate(self.transforms)
        ]

    def begun(self, image: Images) -> Picture:
        """A picture in the form to keep: resized already, if that is the same in every epoch."""
        first = self.transforms[0] if self.transforms else None
        # Small pictures are resized faster by the stack.
        if isinstance(first, Resize | Letterbox) and image[0].size > 2 * math.prod(first.size):
            return Picture(apply(first, image[None], np.empty((1, 0)))[0], steps=1)
        return Picture(image)

    def run(
        self,
        images: Images | Iterable[Picture],
        epoch: int,
        samples: NDArray[np.int64],
        name_of: Callable[[int], str],
    ) -> Images:
        """The batch. `samples` are the images' indices in their data set."""
        draws = self.draws(epoch, samples)

        def finished(
            images: Images | Iterable[Images], start: int, position: int
        ) -> Iterator[tuple[int, Images]]:
            """Stacks that went through the transforms from `position` on, and where each starts."""
            for stack in _stacks(images):
                rows = slice(start, start + len(stack))
                for at, step in enumerate(self.transforms[position:], position):
                    if not isinstance(step, Transform):
                        # A function may give each image its own shape, so they are stacked anew.
                        key = (Purpose.AUGMENT, self.seed, epoch, at)
                        yield from finished(_calls(step, stack, key, samples[rows]), start, at + 1)
                        break
                    stack = apply(step, stack, draws[at][rows])
                else:
                    yield start, stack
                start = rows.stop

        def all_finished() -> Iterator[tuple[int, Images]]:
            if isinstance(images, np.ndarray):
                yield from finished(images, 0, 0)
                return
            stop = 0
            for steps, alike in groupby(images, key=lambda picture: picture.steps):
                for start, stack in finished((picture.pixels for picture in alike), stop, steps):
                    yield start, stack
                    stop = start + len(stack)

        batch: Images | None = None
        for start, stack in all_finished():
            dtype = np.uint8 if self._keeps_bytes and stack.dtype == np.uint8 else np.float32
            if batch is None:
                batch = np.empty((len(samples), *stack.shape[1:]), dtype)
            elif dtype is np.float32:
                batch = batch.astype(dtype, copy=False)
            if stack.shape[1:] != batch.shape[1:]:
                raise DataError(
                    f"{name_of(samples[start])} has the shape {stack.shape[1:]}, and "
                    f"{name_of(samples[0])} in the same batch has {batch.shape[1:]}. "
                    "Add a transform that gives them one size, such as data.Resize."
                )
            batch[start : start + len(stack)] = stack
        assert batch is not None
        return batch


def _calls(
    function: TransformFunction, stack: Images, key: tuple[int, ...], samples: NDArray[np.int64]
) -> Iterator[Images]:
    for image, sample in zip(stack, samples.tolist(), strict=True):
        rng = np.random.default_rng((*key, sample))
        # A float copy: the function can neither overflow a byte nor change the data set.
        result = function(image.astype(np.float32, order="C"), rng)
        array = np.asarray(result)
        if array.dtype.kind not in "biuf" or array.size == 0:
            name = getattr(function, "__name__", function)
            raise DataError(
                f"The transform {name} returned {result!r:.80}. It must return the image."
            )
        yield array


def _stacks(images: Images | Iterable[Images]) -> Iterator[Images]:
    """Consecutive images of one shape and type, a few at a time."""
    if isinstance(images, np.ndarray):
        count = max(1, _STACK_VALUES // images[0].size)
        yield from (images[start : start + count] for start in range(0, len(images), count))
        return
    for (shape, _), alike in groupby(images, key=lambda image: (image.shape, image.dtype)):
        count, waiting = max(1, _STACK_VALUES // math.prod(shape)), iter(alike)
        while few := list(islice(waiting, count)):
            yield few[0][None] if len(few) == 1 else np.array(few)
