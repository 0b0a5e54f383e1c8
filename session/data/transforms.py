"""What is done to images on their way into a batch.

A transform works on a stack (N, C, H, W) at once, with one row of random draws for each image, and
never writes to its input.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from session.base.values import Value
from session.data.levels import Range, to_bytes
from session.data.resample import Box, Interpolation, resize_batch, resize_image
from session.errors import DataError

Images = NDArray[Any]
Draws = NDArray[np.float64]
TransformFunction = Callable[[NDArray[Any], np.random.Generator], Any]

DRAWS_PER_IMAGE = 4
MAX_SIDE = 16384


def _repeated(times: int) -> BeforeValidator:
    def widen(value: Any) -> Any:
        return (value,) * times if isinstance(value, int | float | np.number) else value

    return BeforeValidator(widen)


def _rising(levels: Range) -> Range:
    if levels[0] >= levels[1]:
        raise ValueError("should be black, then a greater value for white")
    return levels


BlackAndWhite = Annotated[Range, AfterValidator(_rising)]
_Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
Size = Annotated[tuple[_Side, _Side], _repeated(2)]
Means = Annotated[tuple[float, ...], Field(min_length=1), _repeated(1)]
Deviations = Annotated[tuple[PositiveFloat, ...], Field(min_length=1), _repeated(1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
_Strength = Annotated[float, Field(ge=0, le=1)]


class Transform(Value):
    """The base of the built-in transforms. Each can be called like a plain-function one."""

    _random: ClassVar[bool] = False
    # Whether the result is the same, but for its size, when the image is shrunk beforehand.
    _any_size: ClassVar[bool] = False

    def __call__(self, image: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Transforms one (C, H, W) image."""
        draws = rng.random((1, DRAWS_PER_IMAGE))
        return np.array(apply(self, np.asarray(image)[None], draws)[0])

    @abstractmethod
    def _apply(self, images: Images, draws: Draws) -> Images: ...

    def _least_side(self) -> int | None:
        """The shortest side that an input needs, if this transform sets the size itself."""
        return None


def apply(step: Transform, images: Images, draws: Draws) -> Images:
    if images.ndim != 4 and not isinstance(step, Normalize):  # which also takes flat features
        raise DataError(
            f"{type(step).__name__}: needs images of shape (C, H, W), got {images.shape[1:]}."
        )
    return step._apply(images, draws)


def takes_draws(step: Transform | TransformFunction) -> bool:
    return isinstance(step, Transform) and step._random


def least_side(steps: Iterable[Transform | TransformFunction]) -> int | None:
    """The shortest side to which pictures may be shrunk while they are decoded, if any."""
    for step in steps:
        if not isinstance(step, Transform):
            break
        if not step._any_size:
            return step._least_side()
    return None


class Levels(Transform):
    """Scales images of more than 8 bits to bytes. A loader does so first, as it reads them."""

    kind: Literal["levels"] = "levels"
    levels: BlackAndWhite = Field(kw_only=False)

    def _apply(self, images: Images, draws: Draws) -> Images:
        return images if images.dtype == np.uint8 else to_bytes(images, self.levels)


class Resize(Transform):
    """Resizes to `size`, a side or (height, width), with antialiasing.

    Without `crop_fraction`, the image is stretched. With it, the image keeps its proportions: it
    is scaled to cover `size / crop_fraction`, and its centre is kept.
    """

    kind: Literal["resize"] = "resize"
    size: Size = Field(kw_only=False)
    crop_fraction: Fraction | None = None
    interpolation: Interpolation = "bilinear"

    def _apply(self, images: Images, draws: Draws) -> Images:
        return resize_batch(
            images, self.size, kept_box(self, *images.shape[2:]), self.interpolation
        )

    def _least_side(self) -> int:
        # From twice the final size, the filter hides the cruder shrinking that came before it.
        return math.ceil(2 * max(self.size) / (self.crop_fraction or 1))


def kept_box(step: Resize, height: int, width: int) -> Box:
    if step.crop_fraction is None:
        return Box(0, 0, width, height)
    cover_height, cover_width = (int(side / step.crop_fraction) for side in step.size)
    top, bottom = _centre(height, step.size[0], cover_height, height * cover_width // width)
    left, right = _centre(width, step.size[1], cover_width, width * cover_height // height)
    return Box(left, top, right, bottom)


def _centre(side: int, kept: int, *candidates: int) -> tuple[float, float]:
    """Where the central `kept` pixels lie in the original, once it has the largest of the sides."""
    scaled = max(candidates)
    start = round((scaled - kept) / 2)  # as timm and torchvision round it
    return start * side / scaled, (start + kept) * side / scaled


class Letterbox(Transform):
    """Fits the whole image into `size` in its own proportions, between bars of `fill`."""

    kind: Literal["letterbox"] = "letterbox"
    size: Size = Field(kw_only=False)
    fill: Means = (0.0,)
    interpolation: Interpolation = "bilinear"

    def _apply(self, images: Images, draws: Draws) -> Images:
        shape = images.shape[2:]
        scale = min(self.size[0] / shape[0], self.size[1] / shape[1])
        height, width = (max(round(side * scale), 1) for side in shape)
        inner = resize_batch(images, (height, width), Box(0, 0, *shape[::-1]), self.interpolation)
        return _placed(inner, self.size, 0.5, 0.5, self.fill)

    def _least_side(self) -> int:
        return 2 * max(self.size)


class Inset(Transform):
    """Shrinks each side by up to an eighth, and moves the image about. Nothing is cut off."""

    kind: Literal["inset"] = "inset"
    fill: Means = Field(default=(0.0,), kw_only=False)
    _random: ClassVar[bool] = True

    def _apply(self, images: Images, draws: Draws) -> Images:
        height, width = images.shape[2:]
        moved = []
        for image, (down, across, y, x) in zip(images, draws.tolist(), strict=True):
            size = round(height * (1 - down / 8)), round(width * (1 - across / 8))
            inner = resize_image(image, size, Box(0, 0, width, height), "bilinear")
            moved.append(_placed(inner[None], (height, width), y, x, self.fill))
        return np.concatenate(moved)


def _placed(
    images: Images, size: tuple[int, int], y: float, x: float, fill: tuple[float, ...]
) -> Images:
    """On a ground of `size`, with the shares `y` and `x` of the spare room above and at left."""
    count, channels, height, width = images.shape
    ground = np.empty((count, channels, *size), images.dtype)
    ground[:] = np.reshape(fill if len(fill) == channels else round(np.mean(fill)), (-1, 1, 1))
    top, left = round(y * (size[0] - height)), round(x * (size[1] - width))
    ground[:, :, top : top + height, left : left + width] = images
    return ground


class CenterCrop(Transform):
    """Keeps the central `size` pixels, with the offset rounded down as in MXNet."""

    kind: Literal["center_crop"] = "center_crop"
    size: Size = Field(kw_only=False)

    def _apply(self, images: Images, draws: Draws) -> Images:
        height, width = self.size
        top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
        if min(top, left) < 0:
            raise DataError(
                f"CenterCrop: cannot cut {self.size} from an image of {images.shape[2:]}. "
                "Resize it first."
            )
        return images[:, :, top : top + height, left : left + width]


class PadCrop(Transform):
    """Shifts by up to `padding` pixels each way: pads, then crops back to size at random."""

    kind: Literal["pad_crop"] = "pad_crop"
    padding: NonNegativeInt = Field(default=4, le=MAX_SIDE, kw_only=False)
    fill: Literal["reflect", "zeros"] = "reflect"
    _random: ClassVar[bool] = True

    def _apply(self, images: Images, draws: Draws) -> Images:
        border = [(0, 0), (0, 0), *[(self.padding, self.padding)] * 2]
        padded = np.pad(images, border, "reflect" if self.fill == "reflect" else "constant")
        top, left = crop_corners(self, draws)
        windows = sliding_window_view(padded, images.shape[2:], axis=(2, 3))
        return windows[np.arange(len(images)), :, top, left]


def crop_corners(step: PadCrop, draws: Draws) -> NDArray[np.intp]:
    """The tops, then the left edges, of the crops from the padded images."""
    return (draws[:, :2] * (2 * step.padding + 1)).astype(np.intp).T


class Flip(Transform):
    """Mirrors left and right, with the given probability."""

    kind: Literal["flip"] = "flip"
    probability: _Strength = Field(default=0.5, kw_only=False)
    _random: ClassVar[bool] = True
    _any_size: ClassVar[bool] = True

    def _apply(self, images: Images, draws: Draws) -> Images:
        chosen = is_flipped(self, draws)
        flipped = images.copy()
        flipped[chosen] = flipped[chosen, ..., ::-1]
        return flipped


def is_flipped(step: Flip, draws: Draws) -> NDArray[np.bool_]:
    return draws[:, 0] < step.probability


class ResizedCrop(Transform):
    """Resizes a random part to `size`.

    `area` bounds the part's share of the image, and `stretch` the factor by which its proportions
    differ from those of `size`. A part that does not fit is shrunk until it does.
    """

    kind: Literal["resized_crop"] = "resized_crop"
    size: Size = Field(kw_only=False)
    area: tuple[Fraction, Fraction] = (0.35, 1.0)
    stretch: float = Field(default=4 / 3, ge=1, le=100)
    interpolation: Interpolation = "bilinear"
    _random: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_area(self) -> Self:
        if self.area[0] > self.area[1]:
            raise ValueError(f"area is (least, most), got {self.area}")
        return self

    def _apply(self, images: Images, draws: Draws) -> Images:
        boxes = [self._box(images.shape[2], images.shape[3], *row) for row in draws.tolist()]
        return np.stack(
            [
                resize_image(image, self.size, box, self.interpolation)
                for image, box in zip(images, boxes, strict=True)
            ]
        )

    def _least_side(self) -> int:
        return math.ceil(max(self.size) * math.sqrt(self.stretch / self.area[0]))

    def _box(self, height: int, width: int, share: float, shape: float, x: float, y: float) -> Box:
        area = height * width * (self.area[0] + share * (self.area[1] - self.area[0]))
        ratio = self.size[1] / self.size[0] * self.stretch ** (2 * shape - 1)
        part_width = min(math.sqrt(area * ratio), width, height * ratio)
        part_height = min(part_width / ratio, height)
        left, top = x * (width - part_width), y * (height - part_height)
        return Box(left, top, min(left + part_width, width), min(top + part_height, height))


class ColorJitter(Transform):
    """Scales brightness, contrast and saturation by random factors within 1 +/- each setting.

    It takes and gives pixels from 0 to 255, so it comes before `Normalize`.
    """

    kind: Literal["color_jitter"] = "color_jitter"
    brightness: _Strength = Field(default=0.2, kw_only=False)
    contrast: _Strength = 0.2
    saturation: _Strength = 0.2
    _random: ClassVar[bool] = True
    _any_size: ClassVar[bool] = True

    def _apply(self, images: Images, draws: Draws) -> Images:
        factors = 1 + (2 * draws[:, :3] - 1) * (self.brightness, self.contrast, self.saturation)
        brightness, contrast, saturation = factors.astype(np.float32).T[..., None, None, None]
        pixels = images.astype(np.float32, order="C")
        grey = _grey(pixels)
        # The three steps are linear, so they fold into one gain and one grey offset.
        offset = grey * (brightness * contrast * (1 - saturation))
        offset += grey.mean(axis=(1, 2, 3), keepdims=True) * (brightness * (1 - contrast))
        pixels *= brightness * contrast * saturation
        pixels += offset
        return pixels.clip(0, 255, out=pixels)


class Channels(Transform):
    """Makes grey images of colour ones or the reverse. `bgr` puts blue first."""

    kind: Literal["channels"] = "channels"
    count: int = Field(default=3, gt=0, kw_only=False)
    bgr: bool = False
    _any_size: ClassVar[bool] = True

    def _apply(self, images: Images, draws: Draws) -> Images:
        found = images.shape[1]
        if found == self.count:
            return images[:, ::-1] if self.bgr else images
        if found == 1:
            return images.repeat(self.count, axis=1)
        if (found, self.count) == (3, 1):
            return _grey(images.astype(np.float32, copy=False))
        raise DataError(f"The images have {found} channels, and the model takes {self.count}.")


def _grey(pixels: Images) -> Images:
    if pixels.shape[1] != 3:
        return np.asarray(pixels.mean(axis=1, keepdims=True))
    # ITU-R 601 luma, in whole weights so that a grey pixel keeps its exact value.
    return np.asarray((299 * pixels[:, :1] + 587 * pixels[:, 1:2] + 114 * pixels[:, 2:]) / 1000)


class Normalize(Transform):
    """y = (x * scale - mean) / std, with one value, or one for each channel or flat feature."""

    kind: Literal["normalize"] = "normalize"
    mean: Means = Field(default=(0.0,), kw_only=False)
    std: Deviations = (1.0,)
    scale: PositiveFloat = 1 / 255
    _any_size: ClassVar[bool] = True

    def _apply(self, images: Images, draws: Draws) -> Images:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if images.ndim < 2 or len(values) not in (1, images.shape[1]):
                raise DataError(
                    f"Normalize: {name} has {len(values)} values, for samples of shape "
                    f"{images.shape[1:]}. Give one, or one for each channel."
                )
        shape = (-1, *[1] * (images.ndim - 2))
        mean, std = np.reshape(self.mean, shape), np.reshape(self.std, shape)
        gain = (self.scale / std).astype(np.float32)
        normalised: Images = np.multiply(images, gain, dtype=np.float32, order="C")
        normalised -= (mean / std).astype(np.float32)
        return normalised
