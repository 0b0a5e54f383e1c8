"""Opening anyone's weights: their arrays, their network, and what it expects of its input."""

from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path

import numpy as np

from session.base.arrays import Array
from session.base.patterns import guess_prefix, some_of
from session.base.records import record
from session.data.labels import Task, numbered
from session.data.levels import SIXTEEN_BITS, Range
from session.data.preprocessing import Preprocessing
from session.errors import GraphError, SessionError, WeightsError
from session.formats.symbol_json import read_graph
from session.graph.op import Shape
from session.graph.symbol import Graph
from session.weights.stored import ModelInfo, PathLike, weights_of
from zoo import catalog
from zoo.family import Library
from zoo.structure.heads import ending_of, find_head, main_output
from zoo.structure.identity import family_of, zoo_names
from zoo.structure.matching import shared_parameters
from zoo.structure.units import in_users_units
from zoo.weights import inputs
from zoo.weights.configs import HubConfig, read_config, read_preprocessing
from zoo.weights.recognition import recognise
from zoo.weights.shards import read_whole
from zoo.weights.sources import find_symbol, locate, synset_beside


@record
class Pretrained:
    """Opened weights.

    Attributes:
        source: The file or hub name, for messages.
        stored: The arrays under the file's own names.
        arrays: The arrays under the graph's names.
        graph: The network, with one output. None if it is unknown; `problem` then says why.
        info: What one of our own files says of itself.
        names: The zoo's names for this network, if it has any.
        classes: Empty unless the source names its classes.
        class_count: None for a network that gives an embedding.
        one_logit: Its head has one output, whose sigmoid is the chance of the second of 2 classes.
        unwired: The keys, in order, of a head that the graph lacks because its wiring is unknown.
        input_shape: That of one sample in training.
        notes: What was found out or assumed, as sentences to show to the user.
        size_note: The one of them on the input's size, if there is one.
        pixel_note: The same for the pixels' scale.
    """

    source: str
    stored: dict[str, Array] = field(repr=False)
    arrays: dict[str, Array] = field(repr=False)
    graph: Graph | None = None
    problem: SessionError | None = None
    info: ModelInfo | None = None
    names: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    class_count: int | None = None
    one_logit: bool = False
    unwired: tuple[str, ...] = ()
    input_shape: Shape | None = None
    preprocessing: Preprocessing | None = None
    notes: tuple[str, ...] = ()
    size_note: str | None = None
    pixel_note: str | None = None

    @property
    def name(self) -> str | None:
        return self.names[0] if self.names else None

    @property
    def title(self) -> str:
        """The network, in a few words."""
        if self.name or self.graph is None:
            return self.name or "an unknown network"
        if self.info and self.info.memory and self.info.memory.familiar:
            return "a model of the automatic recipe"
        family = family_of(self.graph)
        return f"a {family.name if family else 'network'} that is not in the zoo"

    @property
    def task(self) -> Task | None:
        """What the head is for. None where classes and tags are both possible."""
        if self.info and self.info.task != "classes":
            return self.info.task
        ending = ending_of(self.graph.outputs[0]) if self.graph else None
        if ending == "values" and self.class_count == 1:
            return "number"
        return "classes" if ending == "softmax" or self.one_logit else None

    def known_graph(self) -> Graph:
        if self.graph is None:
            raise self.problem or WeightsError(f"{self.source}: its network is unknown.")
        return self.graph

    def keys_for(self, graph: Graph) -> dict[str, str]:
        """The key in `arrays` for each parameter of `graph` that has the same place in it."""
        own = self.known_graph()
        keys = shared_parameters(graph, own)
        # The other graph tells how the head is wired, if it has just as many arrays after the body.
        rest = [name for name in graph.parameters if name not in keys]
        if len(keys) == len(own.parameters) and len(rest) == len(self.unwired):
            keys |= zip(rest, self.unwired, strict=True)
        return keys

    def rekeyed(self, keys: Mapping[str, str], graph: Graph) -> dict[str, Array]:
        """The array for each of `graph`'s names in `keys`, then those that it has no use for."""
        taken = {*keys.values(), *graph.parameters}
        spare = {key: array for key, array in self.arrays.items() if key not in taken}
        return {name: self.arrays[key] for name, key in keys.items()} | spare

    @property
    def levels(self) -> Range | None:
        """Black and white in the pictures of more than 8 bits that it may have been trained on."""
        if (own := self.info and self.info.preprocessing) and "levels" not in own.model_fields_set:
            return SIXTEEN_BITS  # version 1 read all such pictures so
        return self.preprocessing.levels if self.preprocessing else None

    def noting(self, *notes: str) -> "Pretrained":
        return replace(self, notes=(*self.notes, *notes))


def open_weights(source: PathLike) -> Pretrained:
    """Opens a `.params`, `.pth` or `.safetensors` file, a folder that has one, or a hub name.

    Weights whose network stays unknown still open, so that a symbol file can be given for them.
    """
    path, label = locate(source)
    file = read_whole(path)
    weights = in_users_units(weights_of(file, label))
    stored = {
        key: array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
        for key, array in weights.arrays.items()
        if not key.endswith("num_batches_tracked")
    }
    if not stored:
        raise WeightsError(f"{label}: holds no arrays.")
    info = weights.info or ModelInfo()
    sample = info.input_shape or next((shape[1:] for shape in weights.inputs.values()), None)
    opened = Pretrained(
        label,
        stored,
        stored,
        info=weights.info,
        classes=(info.target,) if info.target else info.classes,
        input_shape=sample,
        preprocessing=info.preprocessing,
    )
    try:
        if weights.graph is not None:
            opened = with_graph(opened, weights.graph, label)
        elif symbol := find_symbol(path, stored):
            opened = opened.noting(f"The network is read from {symbol}.")
            opened = with_graph(opened, read_graph(symbol), str(symbol))
        else:
            has_gradients = any(key.endswith("__grad") for key in file.arrays)
            opened = _recognised(opened, path, has_gradients=has_gradients)
    except SessionError as problem:
        return replace(opened, problem=problem, notes=())
    if opened.class_count and not opened.classes and weights.graph is None:
        names = synset_beside(path, opened.class_count)
        if opened.one_logit:
            names = names or both_classes(synset_beside(path, 1))
        opened = replace(opened, classes=names)
    return opened


def with_graph(
    weights: Pretrained, graph: Graph, graph_source: str, library: Library | None = None
) -> Pretrained:
    """`weights` as those of `graph`, whose names their arrays have but for a prefix."""
    graph = single_output(graph, graph_source)
    arrays, notes = _renamed_for(graph, weights, graph_source)
    library = library or _library_of(graph)
    sample, preprocessing = weights.input_shape, weights.preprocessing
    size_note, pixel_note = weights.size_note, weights.pixel_note
    if sample is None and preprocessing:
        sample = (preprocessing.channels, *preprocessing.size)
    if sample is None or inputs.misfit(graph, arrays, sample):
        sample = inputs.native_shape(graph, arrays, weights.source)
        size_note = f"Assumed that it was trained on inputs of {'x'.join(map(str, sample))}."
        notes.append(size_note)
    if preprocessing is None and len(sample) == 3:
        preprocessing, pixel_note = inputs.guess_preprocessing(graph, arrays, sample, library)
        notes.append(pixel_note)

    head = find_head(graph.outputs[0])
    count = head.class_count if head else None
    classes = () if weights.classes == numbered(len(weights.classes)) else weights.classes
    if one_logit := count == 1 and _means_two_classes(graph, weights.info):
        count, classes = 2, both_classes(classes)
    stated = weights.info.name if weights.info else None
    names = sorted(
        zoo_names(graph.outputs[0]),
        key=lambda name: (name != stated, (name in catalog.timm_names()) != (library == "torch")),
    )
    return replace(
        weights.noting(*notes),
        arrays=arrays,
        graph=graph,
        problem=None,
        names=tuple(names),
        classes=classes if len(classes) == count else (),
        class_count=count,
        one_logit=one_logit,
        unwired=tuple(key for key in weights.unwired if head is None and key in arrays),
        input_shape=sample,
        preprocessing=preprocessing,
        size_note=size_note,
        pixel_note=pixel_note,
    )


def both_classes(names: tuple[str, ...]) -> tuple[str, ...]:
    """The classes of one logit, where only that of a large logit may be named."""
    return (f"not {names[0]}", *names) if len(names) == 1 else names


def _means_two_classes(graph: Graph, info: ModelInfo | None) -> bool:
    """Whether a lone output is neither a regression's value nor a softmax over one known class."""
    if info and info.task != "classes":
        return False
    ending = ending_of(graph.outputs[0])
    return ending != "values" and not (ending == "softmax" and info and len(info.classes) == 1)


def single_output(graph: Graph, source: str) -> Graph:
    """The part of `graph` that classifies images."""
    graph = Graph.of(main_output(graph, source))
    if len(graph.inputs) != 1 or not graph.parameters:
        raise GraphError(
            f"{source}: the network has {len(graph.parameters)} parameters and the inputs "
            f"{some_of(graph.inputs)}. An image classifier has one input, and weights."
        )
    return graph


def _library_of(graph: Graph) -> Library:
    is_gluon = any("." in node.name or node.name.endswith("_fwd") for node in graph.nodes)
    return "gluon" if is_gluon else "module"


def _renamed_for(
    graph: Graph, weights: Pretrained, graph_source: str
) -> tuple[dict[str, Array], list[str]]:
    arrays, wanted = weights.arrays, list(graph.parameters)
    # Either side may have the prefix: Gluon's save_params leaves out that of its graphs.
    prefixes = (guess_prefix(arrays, wanted), ""), ("", guess_prefix(wanted, arrays))
    readings = [{name: add + name.removeprefix(drop) for name in wanted} for add, drop in prefixes]
    keys = max(readings, key=lambda reading: len(arrays.keys() & reading.values()))
    if missing := [name for name in wanted if keys[name] not in arrays]:
        raise WeightsError(
            f"{weights.source}: lacks {len(missing)} of the {len(wanted)} parameters of "
            f"{graph_source}: {some_of(missing)}. It has {some_of(arrays)}. "
            "Give the symbol file that it was saved with."
        )
    arrays = weights.rekeyed(keys, graph)
    notes = []
    if keys[wanted[0]] != wanted[0]:
        notes.append(f"The names differ by a prefix: {keys[wanted[0]]} is read as {wanted[0]}.")
    if spare := [key for key in arrays if key not in keys and key not in weights.unwired]:
        notes.append(f"The network has no use for {some_of(spare)}.")
    return arrays, notes


def _recognised(weights: Pretrained, path: Path, *, has_gradients: bool) -> Pretrained:
    # The settings come first, because they say more plainly what a network has that we lack.
    config = HubConfig() if path.suffix == ".params" else read_config(path, weights.source)
    fit = recognise(weights.stored, config, weights.source, has_gradients=has_gradients)
    reading = fit.reading
    notes = [f"The names are those of {reading.naming.title}."]
    if reading.prefix:
        notes.append(f"The prefix {reading.prefix!r} is taken off them.")
    weights = replace(weights.noting(*notes, *reading.notes), arrays=fit.unused | fit.arrays)
    weights = replace(weights, unwired=fit.unwired)
    if reading.follows_config:
        stated = read_preprocessing(config, fit.family, path.parent, reading.network.input_shape[0])
        weights = replace(weights, classes=config.classes, preprocessing=stated, info=config.info)
    if not weights.preprocessing and (usual := reading.preprocessing):
        note = f"Assumed the mean {usual.mean} and deviation {usual.std} of a {fit.family.name}."
        weights = replace(weights.noting(note), preprocessing=usual, pixel_note=note)
    return with_graph(weights, fit.graph, weights.source, reading.naming.library)
