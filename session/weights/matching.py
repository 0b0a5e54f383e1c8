"""Matching stored arrays to a network's parameters: all of them fit, or nothing is loaded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from session.base.arrays import Array, as_array, as_floats, first_not_finite
from session.base.checks import names_in, require_mapping
from session.base.patterns import guess_prefix, match_rules, some_of
from session.errors import WeightsError, did_you_mean
from session.runtime.binding import Binding


@dataclass(frozen=True)
class LoadReport:
    """What a load did, by name.

    The file's arrays are `loaded`, `skipped` or `unused`; the network's parameters are `loaded` or
    `fresh`, and the fresh ones keep the values they had. `prefix` was taken off the file's names.
    """

    loaded: tuple[str, ...]
    skipped: tuple[str, ...]
    fresh: tuple[str, ...]
    unused: tuple[str, ...]
    source: str = ""
    prefix: str = ""

    def __str__(self) -> str:
        others = {"skipped": self.skipped, "fresh": self.fresh, "unused": self.unused}
        counts = ", ".join(f"{len(names)} {what}" for what, names in others.items())
        lines = [f"{self.source}: {len(self.loaded)} loaded, {counts}"]
        if self.prefix:
            lines.append(f"  the prefix {self.prefix!r} was taken off the file's names")
        lines += [f"  {what}: {some_of(names)}" for what, names in others.items() if names]
        return "\n".join(lines)


def match_arrays(
    binding: Binding, arrays: Mapping[str, Array], *, skip: Iterable[str] = (), source: str
) -> tuple[dict[str, Array], LoadReport]:
    """The checked values for every parameter outside `skip`."""
    shapes = binding.parameter_shapes
    prefix = guess_prefix(arrays, shapes)
    if not (prefix.endswith(tuple("._/:")) and all(key.startswith(prefix) for key in arrays)):
        prefix = ""  # It may be one network among several, or part of a layer's name.
    stored = {key.removeprefix(prefix): array for key, array in arrays.items()}
    if not stored.keys() & shapes.keys():
        raise WeightsError(
            f"{source}: none of its {len(stored)} names is a parameter of this network. The file "
            f"has {some_of(stored) or 'nothing'}; the network has {some_of(shapes)}. For a zoo "
            "network, zoo.load_weights knows other libraries' names."
        )
    left_out = match_rules("skip", names_in("skip", skip), dict.fromkeys([*shapes, *stored]))
    wanted = [name for name in shapes if name not in left_out]
    unused = [name for name in stored if name not in shapes and name not in left_out]
    if missing := [name for name in wanted if name not in stored]:
        spare = f" The file's unused names are {some_of(unused)}." if unused else ""
        raise WeightsError(
            f"{source}: lacks {len(missing)} of the network's parameters: {some_of(missing)}."
            f"{spare} To go on without them, name them in skip."
        )
    if not wanted:
        raise WeightsError(f"{source}: skip leaves nothing to load. Narrow its rules.")
    remedy = " To leave a layer as it is, such as a head for other classes, name it in skip."
    values = check_values(binding, {name: stored[name] for name in wanted}, source, remedy)
    if broken := first_not_finite(values):
        raise WeightsError(f"{source}: {broken} holds NaN or infinity. Use an earlier file.")
    for name, value in values.items():
        # Its square root would make every output NaN, long after the load.
        if binding.graph.parameters[name].slot == "running_var" and (value < 0).any():
            raise WeightsError(f"{source}: the variance {name} is negative. The file is damaged.")
    return values, LoadReport(
        loaded=tuple(wanted),
        skipped=tuple(name for name in stored if name in left_out),
        fresh=tuple(name for name in shapes if name in left_out),
        unused=tuple(unused),
        source=source,
        prefix=prefix,
    )


def check_values(
    binding: Binding, values: Mapping[str, Any], source: str, remedy: str = ""
) -> dict[str, Array]:
    """`values` in the session's type, if each names a parameter and has its shape."""
    require_mapping(source, values)
    shapes = binding.parameter_shapes
    checked, misfits = {}, []
    for name, value in values.items():
        if name not in shapes:
            hint = did_you_mean(name, shapes)
            raise WeightsError(f"{source}: the network has no parameter {name!r}.{hint}")
        array = as_array(value, f"{source}: {name}", WeightsError)
        if array.shape != shapes[name]:
            misfits.append(f"{name} has shape {array.shape} where the network needs {shapes[name]}")
        checked[name] = as_floats(array, binding.host_dtype)
    if misfits:
        raise WeightsError(f"{source}: {some_of(misfits, 3)}.{remedy}")
    return checked
