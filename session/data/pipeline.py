"""Runs a list of transforms over the images of one batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.data.draws import Purpose, uniform
from session.data.transforms import (
    DRAWS_PER_IMAGE,
    Draws,
    Images,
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
        self.transforms = tuple(transforms)
        self.seed = seed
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

    def draws(self, epoch: int, samples: NDArray[np.int64]) -> list[Draws]:
        """For each transform, a row of random numbers for each sample."""
        return [
            uniform((Purpose.AUGMENT, self.seed, epoch, position), samples, DRAWS_PER_IMAGE)
            if takes_draws(step)
            else np.empty((len(samples), 0))
            for position, step in enumerate(self.transforms)
        ]

    def run(
        self,
        images: Images | Iterable[Images],
        epoch: int,
        samples: NDArray[np.int64],
        name_of: Callable[[int], str],
    ) -> NDArray[np.float32]:
        """The batch. `samples` are the images' indices in their data set."""
        batch: NDArray[np.float32] | None = None
        for start, stack in _Run(self, epoch, samples).through(images):
            if batch is None:
                batch = np.empty((len(samples), *stack.shape[1:]), np.float32)
            if stack.shape[1:] != batch.shape[1:]:
                raise DataError(
                    f"{name_of(samples[start])} has the shape {stack.shape[1:]}, and "
                    f"{name_of(samples[0])} in the same batch has {batch.shape[1:]}. "
                    "Add a transform that gives them one size, such as data.Resize."
                )
            batch[start : start + len(stack)] = stack
        assert batch is not None
        return batch


class _Run:
    """One batch on its way through a pipeline."""

    def __init__(self, pipeline: Pipeline, epoch: int, samples: NDArray[np.int64]) -> None:
        self._steps = pipeline.transforms
        self._key = (Purpose.AUGMENT, pipeline.seed, epoch)
        self._samples = samples
        self._draws = pipeline.draws(epoch, samples)

    def through(
        self, images: Images | Iterable[Images], start: int = 0, first_step: int = 0
    ) -> Iterator[tuple[int, Images]]:
        """Finished stacks, each with its place in the batch."""
        for stack in _stacks(images):
            yield from self._finish(stack, start, first_step)
            start += len(stack)

    def _finish(self, stack: Images, start: int, first_step: int) -> Iterator[tuple[int, Images]]:
        rows = slice(start, start + len(stack))
        for position, step in enumerate(self._steps[first_step:], first_step):
            if isinstance(step, Transform):
                stack = apply(step, stack, self._draws[position][rows])
                continue
            # A function may give each image a shape of its own, so its results are stacked anew.
            results = [
                _call(step, image, np.random.default_rng((*self._key, position, sample)))
                for image, sample in zip(stack, self._samples[rows].tolist(), strict=True)
            ]
            yield from self.through(results, start, position + 1)
            return
        yield start, stack


def _call(function: TransformFunction, image: Images, rng: np.random.Generator) -> Images:
    # A float copy: the function can neither overflow a byte nor change the data set.
    result = function(image.astype(np.float32, order="C"), rng)
    array = np.asarray(result)
    if array.dtype.kind not in "biuf" or array.size == 0:
        name = getattr(function, "__name__", function)
        raise DataError(f"The transform {name} returned {result!r:.80}. It must return the image.")
    return array


def _stacks(images: Images | Iterable[Images]) -> Iterator[Images]:
    """Consecutive images of one shape and type, a few at a time."""
    if isinstance(images, np.ndarray):
        count = max(1, _STACK_VALUES // images[0].size)
        yield from (images[start : start + count] for start in range(0, len(images), count))
        return
    for _, alike in groupby(images, key=lambda image: (image.shape, image.dtype)):
        waiting: list[Images] = []
        for image in alike:
            waiting.append(image)
            if (len(waiting) + 1) * image.size > _STACK_VALUES:
                yield _stack(waiting)
                waiting = []
        if waiting:
            yield _stack(waiting)


def _stack(images: Sequence[Array]) -> Images:
    return images[0][None] if len(images) == 1 else np.array(images)
