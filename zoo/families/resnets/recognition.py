"""Working out which network a bare set of arrays belongs to, from their names and shapes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from session.base.arrays import Array
from session.base.patterns import some_of
from session.errors import GraphError, WeightsError
from session.graph.op import Shape
from session.graph.symbol import Graph, Symbol
from session.layers import dense, variable
from zoo.catalog import HEAD, INPUT, features, native_shape
from zoo.families.resnets.namings import EXAMPLE_LAYERS, GLUON, MODULE, NAMINGS, Naming, Place
from zoo.families.resnets.networks import RESNETS, TORCH, ResNet, Stage

_IN_A_STAGE = re.compile(r"(layer|stage|stages\.|features\.)\d")


@dataclass(frozen=True)
class Fit:
    """One reading of a file: a network, and how well the arrays suit it.

    Attributes:
        network: A ResNet, or the name of a small network.
        keys: The file's name for each of the network's parameters.
        faults: What speaks against this reading, by the file's names.
        unused: Arrays that are left over and cannot be part of the network's body.
    """

    network: ResNet | str
    naming: Naming
    prefix: str
    keys: dict[str, str]
    faults: dict[str, str]
    unused: tuple[str, ...]

    def graph(self, arrays: Mapping[str, Array]) -> Graph:
        return Graph.of(_with_head(_body(self.network), self.keys, arrays))


def recognise(arrays: Mapping[str, Array], source: str) -> Fit:
    """The network that accounts for `arrays`. The error describes the nearest miss."""
    fits = [*_resnet_fits(arrays, inferred=True), *_small_fits(arrays)]
    if all(fit.faults for fit in fits):
        # A missing or stray array misleads the inference, and a published network is then nearer.
        fits += _resnet_fits(arrays, inferred=False)
    if exact := [fit for fit in fits if not fit.faults]:
        return min(exact, key=lambda fit: len(fit.unused))
    remedy = "If it is another network, put its MXNet symbol JSON beside it, or give that as -m."
    plausible = [fit for fit in fits if 2 * len(arrays.keys() & fit.keys.values()) > len(fit.keys)]
    if not plausible:
        raise WeightsError(
            f"{source}: has no graph, and its names ({some_of(arrays)}) are not those of a "
            f"network that the zoo knows. {remedy}"
        )
    nearest = min(plausible, key=lambda fit: len(fit.faults))
    kind = nearest.network if isinstance(nearest.network, str) else nearest.network.family
    faults = some_of((f"{key} {fault}" for key, fault in nearest.faults.items()), 3)
    raise WeightsError(
        f"{source}: looks like a {kind} in the names of {nearest.naming.title}, but {faults}. "
        + remedy
    )


def _resnet_fits(arrays: Mapping[str, Array], *, inferred: bool) -> Iterator[Fit]:
    for naming in NAMINGS:
        # The first convolution is `features.1` where a norm comes before it.
        stems = [naming.layer(Place(f"features.{i}", False, "stem")) for i in (0, 1)]
        found = _first_convolution(arrays, {naming.key(stem, "weight") for stem in stems})
        if found is None:
            continue
        prefix, stem = found
        filters = _filters_in_order(arrays, prefix)
        layouts = [_infer_layout(filters)] if inferred else RESNETS.values()
        for layout in dict.fromkeys(replace(net, style=TORCH) for net in layouts if net):
            for style in naming.styles(layout.stages):
                if f"conv{stem[-1]}" not in style.stem:
                    continue
                resnet = replace(layout, style=style)
                body = Graph.of(_body(resnet))
                keys = naming.table(body) | _head_keys(naming, naming.head, prefix, arrays)
                if fit := _judge(resnet, naming, prefix, keys, arrays, (stem[1], 32, 32)):
                    yield fit


def _small_fits(arrays: Mapping[str, Array]) -> Iterator[Fit]:
    for name, example_layers in EXAMPLE_LAYERS.items():
        body = Graph.of(_body(name))
        ours = [*dict.fromkeys(p.layer.name for p in body.parameters.values()), HEAD]
        for naming, theirs in ((GLUON, ours), (MODULE, example_layers)):
            layers = dict(zip(ours, theirs, strict=True))
            keys = {
                key: naming.key(layers[parameter.layer.name], parameter.slot)
                for key, parameter in body.parameters.items()
            }
            keys |= _head_keys(naming, theirs[-1], "", arrays)
            fit = _judge(name, naming, "", keys, arrays, native_shape(name))
            # So few layers say little, so nothing may be left over.
            if fit and not fit.unused:
                yield fit


def _first_convolution(arrays: Mapping[str, Array], endings: set[str]) -> tuple[str, Shape] | None:
    """The shortest prefix before one of `endings`, and the shape of those filters."""
    found = [
        (key.removesuffix(ending), array.shape)
        for key, array in arrays.items()
        for ending in endings
        if array.ndim == 4 and key.endswith(ending)
    ]
    return min(found, key=lambda pair: (len(pair[0]), pair[0]), default=None)


def _filters_in_order(arrays: Mapping[str, Array], prefix: str) -> list[Shape]:
    """In every naming, sorting by numbers gives the stem, then each unit's body and shortcut."""
    keys = [key for key, array in arrays.items() if array.ndim == 4 and key.startswith(prefix)]
    keys.sort(key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    return [arrays[key].shape for key in keys]


def _infer_layout(filters: list[Shape]) -> ResNet | None:
    """The stages that these filters make. Each after the first starts with a projection."""
    if len(filters) < 3 or not all(map(all, filters)):
        return None
    kernels = [shape[-1] for shape in filters]
    unit = [1, 3, 1] if kernels[1] == 1 else [3, 3]
    stages: list[Stage] = []
    start = 1
    while start < len(filters):
        end = start + len(unit)
        if kernels[start:end] != unit:
            return None
        projects = kernels[end : end + 1] == [1] and kernels[end : end + len(unit)] != unit
        if stages and not projects:
            stages[-1] = replace(stages[-1], units=stages[-1].units + 1)
        elif len(unit) == 2:
            stages.append(Stage(1, filters[start][0]))
        else:
            inner, per_group = filters[start + 1][:2]
            stages.append(Stage(1, filters[end - 1][0], inner, max(inner // per_group, 1)))
        start = end + projects
    return ResNet(TORCH, filters[0][0], tuple(stages))


def _body(network: ResNet | str) -> Symbol:
    x = variable(INPUT)
    return features(network, x) if isinstance(network, str) else network.features(x)


def _head_keys(
    naming: Naming, layer: str, prefix: str, arrays: Mapping[str, Array]
) -> dict[str, str]:
    """Those that the file has. Without them the network gives an embedding."""
    weight, bias = naming.key(layer, "weight"), naming.key(layer, "bias")
    if prefix + weight not in arrays or arrays[prefix + weight].ndim != 2:
        return {}
    return {f"{HEAD}.weight": weight} | ({f"{HEAD}.bias": bias} if prefix + bias in arrays else {})


def _with_head(body: Symbol, keys: Mapping[str, str], arrays: Mapping[str, Array]) -> Symbol:
    if (weight := keys.get(f"{HEAD}.weight")) is None:
        return body
    return dense(body, len(arrays[weight]), bias=f"{HEAD}.bias" in keys, name=HEAD)


def _judge(
    network: ResNet | str,
    naming: Naming,
    prefix: str,
    bare_keys: Mapping[str, str],
    arrays: Mapping[str, Array],
    sample: Shape,
) -> Fit | None:
    keys = {name: prefix + key for name, key in bare_keys.items()}
    try:
        graph = Graph.of(_with_head(_body(network), keys, arrays))
        shapes = graph.infer_shapes({INPUT: (1, *sample)})
    except GraphError:  # Widths that do not divide into the groups, or that do not add up.
        return None
    faults = {}
    for name, key in keys.items():
        if key not in arrays:
            faults[key] = "is missing"
        elif arrays[key].shape != shapes[name]:
            faults[key] = f"has shape {arrays[key].shape} where the network needs {shapes[name]}"
    used = set(keys.values())
    spare = [key for key in arrays if key not in used]
    faults |= dict.fromkeys(_in_the_body(spare, arrays, naming, prefix), "has no place in it")
    return Fit(network, naming, prefix, keys, faults, tuple(k for k in spare if k not in faults))


def _in_the_body(
    keys: Iterable[str], arrays: Mapping[str, Array], naming: Naming, prefix: str
) -> Iterator[str]:
    """The keys that take part in the features, so that leaving them out would change those."""
    for key in keys:
        name = key.removeprefix(prefix)
        if not key.startswith(prefix) or name.startswith(naming.head + naming.separator):
            continue
        if _IN_A_STAGE.search(name) or arrays[key].ndim > 2 or name.endswith("_var"):
            yield key
