"""Where a model's input meets the pictures at hand: what would be lost, and what is said of it."""

from collections.abc import Iterable

from numpy import format_float_positional

from experiments.settings.model import ModelSettings
from session.data import Dataset, Preprocessing, Resize
from session.data.levels import Range, levels_text, suits
from session.data.survey import levels_beyond_bytes, levels_of, share_cut

# The usual crop fraction cuts a little less than this from a square.
_NOTEWORTHY_CUT = 0.25


def with_levels(
    preprocessing: Preprocessing, known: Range | None, settings: ModelSettings, pictures: Dataset
) -> tuple[Preprocessing, tuple[str, ...]]:
    """The levels of the flag, or those that the model has `known`, or the pictures'; and notes."""
    found = levels_of(pictures)
    if found is None:
        if preprocessing.levels or not (wanted := levels_beyond_bytes(pictures)):
            return preprocessing, ()
        return preprocessing, (
            f"The arrays have values outside 0 to 255. {_flag(wanted)} scales them to that.",
        )
    levels = settings.levels or known or found
    note = f"Pictures of more than 8 bits are read with {levels_text(levels)}"
    if not suits(levels, found):
        note += f", which leaves these little detail. {_flag(found)} suits their values."
    elif settings.levels:
        note += "."
    else:
        reason = "the model was trained" if known else "their values suggest"
        note += f", as {reason}. --levels sets another scale."
    return preprocessing.model_copy(update={"levels": levels}), (note,)


def crop_notes(
    preprocessing: Preprocessing, settings: ModelSettings, pictures: Dataset
) -> tuple[str, ...]:
    """Says so if a crop that nobody asked for loses much."""
    if settings.fit or preprocessing.fit != "crop":
        return ()
    cut = share_cut(pictures, Resize(preprocessing.size, crop_fraction=preprocessing.crop_fraction))
    if cut < _NOTEWORTHY_CUT:
        return ()
    return (
        f"The centre crop cuts off {cut:.0%} of a picture, on average. If the subject may lie near "
        "an edge, keep it with --fit stretch or --fit pad.",
    )


def mirror_notes(augment: str, classes: Iterable[str]) -> tuple[str, ...]:
    """Says so if the names of two classes show that a mirror turns one into the other."""
    by_name = {name.lower(): name for name in classes}
    for lower, name in by_name.items() if augment in ("flip", "crop", "photo") else ():
        if "left" in lower and (other := by_name.get(lower.replace("left", "right"))):
            return (
                f"--augment {augment} mirrors pictures, which may turn {name!r} into {other!r}. "
                "--augment shift does not mirror.",
            )
    return ()


def _flag(levels: Range) -> str:
    # Without an exponent, as a word such as -1e-05 would be taken for a flag.
    black, white = (format_float_positional(end, 6, fractional=False, trim="-") for end in levels)
    return f"--levels {black} {white}"
