"""A pretrained network as a source of features: statistics of its maps at several depths."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from functools import cached_property

import numpy as np

from session import layers
from session.base.arrays import Array
from session.base.machine import usable_cores
from session.base.records import record
from session.data.preprocessing import Preprocessing
from session.errors import GraphError, WeightsError
from session.formats.graph import encode_graph
from session.graph.op import Shape
from session.graph.ops.activation import Activation, Relu
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import GlobalPool
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol, layer
from zoo import catalog
from zoo.family import INPUT
from zoo.patches import with_patch_size
from zoo.structure.identity import eps_values, family_of
from zoo.weights.opening import Pretrained

#: The fixed norm between the backbones of a model and its head.
STANDARDISED = "standardised"
_JOINED = "backbones"
_DEPTHS = 4
_EPS = 1e-6
#: The averages, peaks and centres of one depth.
_Statistics = tuple[list[Symbol], list[Symbol], list[Symbol]]


@record
class Backbone:
    """A network that gives a row of features for each picture, and is never trained.

    Attributes:
        graph: From an input that `preprocessing` made, to the features.
        averages: The widths of the first parts of a row: class tokens, means and deviations.
        peaks: Those of the next, which are maxima. They show small details, and are noisier.
        centres: Those of the rest, which are means over the middle of the picture.
        deepest: How many of the averages, at their end, are of the last block.
    """

    title: str
    graph: Graph = field(repr=False)
    arrays: dict[str, Array] = field(repr=False)
    preprocessing: Preprocessing
    averages: tuple[int, ...]
    peaks: tuple[int, ...]
    centres: tuple[int, ...]
    deepest: int

    @property
    def width(self) -> int:
        return sum(self.averages) + sum(self.peaks) + sum(self.centres)

    @cached_property
    def identity(self) -> bytes:
        """A digest of all that decides a picture's features, whatever the weights are called."""
        settings = [encode_graph(self.graph), self.preprocessing.model_dump(mode="json")]
        arrays = (np.ascontiguousarray(array).data for array in self.arrays.values())
        with ThreadPoolExecutor(usable_cores()) as pool:
            digests = pool.map(hashlib.sha256, [json.dumps(settings).encode(), *arrays])
        return hashlib.sha256(b"".join(each.digest() for each in digests)).digest()


def backbone_of(
    weights: Pretrained, preprocessing: Preprocessing, patch_size: int | None = None
) -> Backbone:
    """The body of `weights`, for an input that `preprocessing` has made."""
    graph, arrays, title = _with_all_tokens(weights), weights.arrays, weights.title
    if not ((family := family_of(graph)) and (own := weights.preprocessing)):
        raise WeightsError(
            f"{weights.source}: holds {weights.title}. A backbone must be of a family whose blocks "
            "the zoo knows. Fine-tune these weights with -p."
        )
    if (own.channels, own.bgr) != (preprocessing.channels, preprocessing.bgr):
        raise WeightsError(
            f"{weights.source}: takes other colour channels than the first backbone."
        )
    if patch_size is not None:
        graph, arrays = with_patch_size(
            graph, arrays, patch_size, preprocessing.size, weights.source
        )
        title += f" with patches of {patch_size}"
    x = _renormalised(layers.variable(INPUT), preprocessing, own)
    graph = graph.replaced({graph.inputs[0]: x})
    sample = {INPUT: (1, preprocessing.channels, *preprocessing.size)}
    try:
        shapes = graph.infer_shapes(sample)
    except GraphError as error:
        raise WeightsError(
            f"{weights.source}: cannot take pictures of that size. {error}"
        ) from None

    patches = [node.inputs[0] for node in graph.nodes if isinstance(node.op, PositionedTokens)]
    grid = shapes[patches[0].name][2:] if patches else ()
    kinds: list[list[Symbol]] = [[], [], []]
    widths: list[tuple[int, ...]] = [(), (), ()]
    with layers.scope("pooled"):
        for tap in _taps(graph, family.blocks(graph), shapes):
            shape = shapes[tap.name]
            found = _of_tokens(tap, shape[1], grid) if grid else _of_map(tap, shape[2:])
            for kind, parts in enumerate(found):
                kinds[kind] += map(layers.flatten, parts)
                widths[kind] += (shape[2 if grid else 1],) * len(parts)
        pooled = Graph.of(layers.concat(*kinds))
    arrays = {name: arrays[name] for name in pooled.parameters}
    averages, peaks, centres = widths
    return Backbone(title, pooled, arrays, preprocessing, averages, peaks, centres, len(found[0]))


def side_by_side(backbones: Sequence[Backbone]) -> tuple[Symbol, dict[str, Array]]:
    """The features of all in one row, and their arrays. The first keeps its names."""
    outputs: list[Symbol] = []
    arrays: dict[str, Array] = {}
    for number, backbone in enumerate(backbones, 1):
        names = {n.name: _prefix(number) + n.name for n in backbone.graph.nodes if n.name != INPUT}
        outputs += backbone.graph.renamed(names).outputs
        arrays |= {names[name]: array for name, array in backbone.arrays.items()}
    return layers.concat(outputs, name=_JOINED) if outputs[1:] else outputs[0], arrays


def trunks_of(embedding: Symbol) -> tuple[Symbol, ...]:
    """Each backbone's output, if this is what the head of an automatic model reads."""
    is_fixed_norm = isinstance(embedding.op, BatchNorm) and embedding.op.use_global_stats
    if not (is_fixed_norm and embedding.name == STANDARDISED and INPUT in embedding.names()):
        return ()
    features = embedding.inputs[0]
    return tuple(features.inputs) if features.name == _JOINED else (features,)


def backbones_in(
    embedding: Symbol, arrays: dict[str, Array], preprocessing: Preprocessing
) -> list[Backbone]:
    """Undoes `side_by_side`. Each has its identity again, but not the parts of its row."""
    backbones = []
    for number, trunk in enumerate(trunks_of(embedding), 1):
        graph, prefix = Graph.of(trunk), _prefix(number)
        own = {name.removeprefix(prefix): arrays[name] for name in graph.parameters}
        graph = graph.renamed({node.name: node.name.removeprefix(prefix) for node in graph.nodes})
        shapes = graph.infer_shapes({INPUT: (1, preprocessing.channels, *preprocessing.size)})
        widths = shapes[graph.outputs[0].name][1:]
        backbones.append(
            Backbone(f"backbone {number}", graph, own, preprocessing, widths, (), (), 1)
        )
    return backbones


def _prefix(number: int) -> str:
    return f"backbone{number}." if number > 1 else ""


def _with_all_tokens(weights: Pretrained) -> Graph:
    """A classifier's last block works out the class token alone."""
    graph = weights.known_graph()
    pooled = catalog.members()[weights.name].as_in(graph).pooled if weights.name else None
    whole = Graph.of(pooled().body(max(eps_values(graph)))) if pooled else graph
    return whole if whole.parameters.keys() <= weights.arrays.keys() else graph


def _renormalised(x: Symbol, given: Preprocessing, wanted: Preprocessing) -> Symbol:
    """All backbones of a model share its input, and may have been trained on others."""
    ones = np.ones((1, given.channels, 1, 1))
    (mean, std), (own_mean, own_std) = (
        (ones * np.reshape(values, (-1, 1, 1)) / each.scale for values in (each.mean, each.std))
        for each in (given, wanted)
    )
    if np.allclose(mean, own_mean) and np.allclose(std, own_std):
        return x
    with layers.scope("renormalised"):
        return x * layers.constant(std / own_std) + layers.constant((mean - own_mean) / own_std)


def _taps(graph: Graph, blocks: Sequence[Symbol], shapes: dict[str, Shape]) -> list[Symbol]:
    """The end of each quarter of a transformer, or of a convolutional network's last stages."""
    if len(shapes[blocks[0].name]) == 3:
        ends = {-(-len(blocks) * quarter // _DEPTHS) for quarter in range(1, _DEPTHS + 1)}
        return [blocks[end - 1] for end in sorted(ends)]
    stages = {shapes[block.name][2:]: block for block in blocks}
    activated = {n.inputs[0]: n for n in graph.nodes if isinstance(n.op, Relu | Activation)}
    return [activated.get(block, block) for block in list(stages.values())[-_DEPTHS:]]


def _of_map(x: Symbol, grid: Shape) -> _Statistics:
    mean = layers.global_avg_pool(x)
    deviation = layers.sqrt(layers.global_avg_pool((x - mean) ** 2) + _EPS)
    rows, columns = (slice((side + 1) // 4, side - (side + 1) // 4) for side in grid)
    centre = layers.global_avg_pool(x[:, :, rows, columns])
    return [mean, deviation], [layer(GlobalPool("max"), x)], [centre]


def _of_tokens(tokens: Symbol, count: int, grid: Shape) -> _Statistics:
    """Each token is standardised first, as a few are far larger than the rest."""
    centred = tokens - layers.mean(tokens, -1, keepdims=True)
    tokens = centred * (layers.mean(centred**2, -1, keepdims=True) + _EPS) ** -0.5
    if count == 1:
        return [tokens], [], []
    patches = layers.transpose(layers.reshape(tokens[:, 1:], (0, *grid, -1)), (0, 3, 1, 2))
    averages, peaks, centres = _of_map(patches, grid)
    return [tokens[:, :1], *averages], peaks, centres
