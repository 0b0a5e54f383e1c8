"""Working out which network a bare set of arrays belongs to, from their names and shapes."""

import math
import re
from contextlib import suppress
from dataclasses import replace

from session.base.arrays import Array
from session.base.patterns import some_of
from session.base.records import record
from session.errors import GraphError, WeightsError
from session.graph.symbol import Graph
from session.layers import dense
from zoo import catalog
from zoo.family import HEAD, INPUT, Arrays, Clues, Family, Reading
from zoo.weights.configs import HubConfig
from zoo.weights.stored_heads import stored_head


@record
class Fit:
    """How well a file's arrays suit one reading.

    Attributes:
        arrays: Those of the graph's parameters that the file has, by the graph's names.
        faults: What speaks against this reading, by the file's names.
        unused: Arrays that are left over and cannot be part of the network's body.
        unwired: The keys of a head that cannot be rebuilt from its arrays alone.
    """

    family: Family
    reading: Reading
    graph: Graph
    arrays: dict[str, Array]
    faults: dict[str, str]
    unused: dict[str, Array]
    unwired: tuple[str, ...]


def recognise(arrays: Arrays, config: HubConfig, source: str, *, has_gradients: bool) -> Fit:
    """The network that accounts for `arrays`. The error describes the nearest miss."""
    readings = [
        (family, reading)
        for family in catalog.FAMILIES
        for reading in family.recognise(
            Clues(arrays, config.settings_for(family), has_gradients, source)
        )
    ]
    fits: list[Fit] = []
    for is_fallback in (False, True):
        for family, reading in (pair for pair in readings if pair[1].is_fallback == is_fallback):
            with suppress(GraphError):  # Widths that do not divide into the groups, or add up.
                fits.append(_fit(family, reading, reading.naming.unpack(arrays)))
        if exact := [fit for fit in fits if not fit.faults]:
            return min(exact, key=lambda fit: len(fit.unused))
    remedy = (
        "If it is another network, put its MXNet symbol JSON beside it, or give that as the model."
    )
    plausible = [fit for fit in fits if 2 * len(fit.arrays) > len(fit.graph.parameters)]
    if not plausible:
        raise WeightsError(
            f"{source}: has no graph, and its names ({some_of(arrays)}) are not those of a "
            f"network that the zoo knows. {remedy}"
        )
    nearest = min(plausible, key=lambda fit: len(fit.faults))
    faults = some_of((f"{key} {fault}" for key, fault in nearest.faults.items()), 3)
    raise WeightsError(
        f"{source}: looks like a {nearest.family.name} in the names of "
        f"{nearest.reading.naming.title}, but {faults}. {remedy}"
    )


def _fit(family: Family, reading: Reading, arrays: Arrays) -> Fit:
    naming, prefix, net = reading.naming, reading.prefix, reading.network.body()
    body = Graph.of(net)
    features = body.infer_shapes({INPUT: (1, *reading.network.input_shape)})[body.outputs[0].name]
    body_keys = {prefix + key for key in naming.table(body).values()}
    head = stored_head(arrays, body_keys, naming, prefix, math.prod(features))
    # Without a head that can be rebuilt, the network gives an embedding.
    if head.layer:
        weight, bias = (f"{head.layer}{naming.separator}{slot}" for slot in ("weight", "bias"))
        net = dense(net, len(arrays[weight]), bias=bias in arrays, name=HEAD)
        naming = replace(naming, head=head.layer.removeprefix(prefix))
    graph = Graph.of(net)
    shapes = graph.infer_shapes({INPUT: (1, *reading.network.input_shape)})

    found, faults, spare = {}, {}, dict(arrays)
    for name, bare_key in naming.table(graph).items():
        if (key := prefix + bare_key) not in spare:
            faults[key] = "is missing"
            continue
        found[name] = spare.pop(key)
        if found[name].shape != shapes[name]:
            faults[key] = f"has shape {found[name].shape} where the network needs {shapes[name]}"
    for key, array in spare.items():
        # Leaving out what takes part in the features would change those.
        in_a_block = re.search(family.block_keys, key.removeprefix(prefix))
        is_a_layer = in_a_block or array.ndim > 2 or key.endswith("_var")
        if is_a_layer and key.startswith(prefix) and key not in head.keys:
            faults[key] = "has no place in it"
    return Fit(family, reading, graph, found, faults, spare, () if head.layer else head.keys)
