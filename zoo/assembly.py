"""Putting a model's name, opened weights and a set of classes together into one network."""

import math
from collections.abc import Sequence
from dataclasses import field, replace
from pathlib import Path

import numpy as np

from session.base.arrays import Array
from session.base.patterns import some_of
from session.base.records import record
from session.data.labels import Task, numbered
from session.data.levels import Range
from session.data.preprocessing import Preprocessing
from session.errors import ConfigError, WeightsError
from session.formats.symbol_json import read_graph
from session.graph.op import Shape
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.symbol import Graph, Symbol
from session.layers import dense, flatten, global_avg_pool, softmax, variable
from session.weights.memory import Memory
from zoo import catalog
from zoo.family import HEAD, INPUT
from zoo.structure.heads import Ending, add_head, ending_of, find_head, logits_of
from zoo.structure.identity import eps_values, family_of, zoo_names
from zoo.structure.matching import shared_parameters
from zoo.weights import inputs
from zoo.weights.opening import Pretrained, single_output, with_graph

_ENDINGS: dict[Task, Ending] = {"tags": "sigmoid", "number": "values"}


@record
class Assembly:
    """A network that is ready for a loss, and the weights to start it from.

    Attributes:
        name: Its name in the zoo, if it has one.
        title: What to call it on the screen.
        logits: (N, classes); or the embedding, for a network that has no head and was given none.
        arrays: By the graph's names. A replaced head is still among them, to be skipped.
        head: The parameters of the head's last layer, which has an output for each class.
        unknown_head: Why the weights' own head cannot be run, if they have such a one.
        classes: The name of each output: a class, a tag, or the number.
        thresholds: For tags, the probability above which each is given.
        ending: What the weights' own network makes of its logits.
        embedding: The node that the head reads. It may be a map, (N, C, H, W).
        memory: What the weights keep of their training pictures, unless the head is replaced.
        input_shape: The shape of a sample that the network was designed or trained for.
        any_size: Whether images of other sizes fit too.
        notes: What was found out or assumed, as sentences to show to the user.
        size_note: The one of them on the input's size, which a size from the user makes void.
        pixel_note: The same for the pixels' scale.
    """

    name: str | None
    title: str
    logits: Symbol
    input_name: str
    arrays: dict[str, Array] = field(repr=False)
    head: tuple[str, ...]
    head_kept: bool
    unknown_head: str | None
    classes: tuple[str, ...]
    task: Task
    thresholds: tuple[float, ...]
    ending: Ending
    embedding: str
    memory: Memory | None
    input_shape: Shape
    any_size: bool
    preprocessing: Preprocessing | None
    levels: Range | None
    notes: tuple[str, ...]
    size_note: str | None
    pixel_note: str | None


def check_model(model: str) -> Graph | str:
    """The graph in the symbol file `model`, or the zoo's or family's name in lower case."""
    if model.lower().endswith(".json"):
        return single_output(read_graph(Path(model)), model)
    if model.lower().endswith((".params", ".safetensors")) or "/" in model:
        raise ConfigError(
            f"{model} is not a zoo name or a symbol JSON. If it holds weights, open it as such."
        )
    catalog.member_named(model)
    return model.lower()


def assemble(
    model: str | None,
    pretrained: Pretrained | None,
    *,
    classes: Sequence[str] | None,
    named_classes: bool = False,
    new_head: bool = False,
    grows: bool = False,
    task: Task = "classes",
) -> Assembly:
    """The network `model`, or else the one that the weights belong to, with a head for `classes`.

    `model` is a zoo name, a family or a symbol file. The weights' head is kept where both sides
    have the same class names or, if either has none, the same number of classes. `named_classes`
    says whether `classes` are names or just numbers; with `classes=None` nothing is replaced.
    `new_head` replaces even a head that fits, and so does another `task` than the weights' own.
    With `grows` the head is kept for the names that both sides have, whatever the others are.
    """
    weights = _untrained(model, classes) if pretrained is None else _fitted(model, pretrained)
    # A zoo name in `model` gives a graph that stops at the logits, wherever the weights' own did.
    source = pretrained.graph if pretrained and pretrained.graph else weights.known_graph()
    ending = ending_of(weights.known_graph().outputs[0]) or ending_of(source.outputs[0])
    if classes and task != "classes":
        weights = _reading_all_parts(weights)
    if weights.one_logit:
        weights, ending = _with_two_logits(weights), "softmax"
    graph, sample = weights.known_graph(), weights.input_shape
    assert sample is not None
    logits, head = logits_of(graph.outputs[0]), find_head(graph.outputs[0])
    own = weights.classes or numbered(head.class_count if head else 0)
    wanted = own if classes is None else tuple(classes)
    by_name = named_classes and bool(weights.classes)
    fits = sorted(own) == sorted(wanted) if by_name else len(own) == len(wanted)
    own_task = pretrained.task if pretrained else None
    task = own_task or task if classes is None else task
    is_other_task = task != (own_task or ("tags" if task == "tags" else "classes"))
    kept = pretrained is not None and (fits or grows) and not (new_head or is_other_task)
    if head and not (kept or head.is_linear or (task == "classes" and not head.is_bounded)):
        logits, head = head.features, None

    arrays, notes = weights.arrays, list(weights.notes)
    memory = weights.info.memory if kept and weights.info else None
    unknown_head = _why_unknown(weights.unwired) if weights.unwired else None
    if weights.one_logit and kept:
        notes.append(
            "The head's one logit is taken for two classes: its sigmoid is the probability of "
            f"the second, {(weights.classes or wanted)[1]!r}."
        )
    if unknown_head:
        outcome = f"replaced by one for {len(wanted)} classes" if wanted else "left out"
        notes.append(f"{unknown_head} It is {outcome}.")
    if not kept and wanted:
        logits = head.resized(len(wanted)) if head else _headed(logits, sample, len(wanted))
        if pretrained and not own and task != "classes":
            notes.append("The weights have no head, so one is added.")
        elif pretrained and own and is_other_task:
            notes.append(f"The head is replaced, as it is not for the task {task!r}.")
        elif pretrained and not unknown_head:
            notes.append("The head is replaced, as asked." if fits else _why_replaced(own, wanted))
    elif head and by_name and own != wanted:
        order = [own.index(name) if name in own else len(own) for name in wanted]
        arrays = arrays | {name: _with_mean_row(arrays[name])[order] for name in head.parameters}
        memory = memory and memory.for_classes(order)
        if len(own) != len(wanted):
            logits = head.resized(len(wanted))
        if not grows:
            notes.append("The head is kept, with its classes put in the data's order.")
    elif not named_classes:
        wanted = weights.classes or wanted
    elif not weights.classes:
        notes.append(
            "The weights name no classes, so their outputs are assumed to be the data's, in this "
            f"order: {some_of(wanted, 3)}. If not, list them in a synset.txt beside the weights, "
            "or train a new head."
        )
    if wanted and len(_shape_of(logits, sample)) > 2:
        logits = flatten(logits)

    (logits,) = Graph.of(logits).outputs
    # A norm on the logits counts as part of the head only under a softmax, which is gone by now.
    head = head or (find_head(logits) if wanted else None)
    return Assembly(
        name=weights.name,
        title=weights.name or model or weights.title,
        logits=logits,
        input_name=graph.inputs[0],
        arrays=arrays,
        head=head.parameters if head else (),
        head_kept=kept,
        unknown_head=unknown_head,
        classes=wanted,
        task=task,
        thresholds=_thresholds(pretrained if kept else None, wanted) if task == "tags" else (),
        ending=_ENDINGS.get(task) or ending or "softmax",
        embedding=(head.features if head else logits).name,
        memory=memory,
        input_shape=sample,
        any_size=inputs.takes_any_size(graph, weights.arrays, sample),
        preprocessing=weights.preprocessing,
        levels=weights.levels,
        notes=tuple(notes),
        size_note=weights.size_note,
        pixel_note=weights.pixel_note,
    )


def _with_mean_row(rows: Array) -> Array:
    """It is the start for a new class, which so wins on no picture before it is trained."""
    return np.concatenate([rows, rows.mean(axis=0, keepdims=True)])


def _thresholds(weights: Pretrained | None, tags: Sequence[str]) -> tuple[float, ...]:
    info = weights.info if weights else None
    stored = dict(zip(info.classes, info.thresholds, strict=False)) if info else {}
    return tuple(stored.get(tag, 0.5) for tag in tags)


def _untrained(model: str | None, classes: Sequence[str] | None) -> Pretrained:
    if model is None:
        raise ConfigError("There is no network to build. Name a model, or give weights.")
    graph = check_model(model)
    if isinstance(graph, Graph):
        names, sample = zoo_names(graph.outputs[0]), inputs.native_shape(graph, {}, model)
    elif classes is None:
        raise ConfigError(f"{model}: without weights, the classes must be given.")
    else:
        names, sample = (catalog.member_named(graph),), catalog.native_shape(graph)
        graph = Graph.of(catalog.build(graph, variable(INPUT), num_classes=len(classes)))
    return Pretrained(model, {}, {}, graph, names=names, input_shape=sample)


def _fitted(model: str | None, weights: Pretrained) -> Pretrained:
    """`weights` in the graph that `model` asks for."""
    wanted = None if model is None else check_model(model)
    if isinstance(wanted, Graph):
        return _in_graph(weights, wanted, str(model))
    family = family_of(weights.known_graph())
    if wanted in weights.names:
        weights = _in_zoo(weights, str(wanted))
    elif wanted is not None and not (family and family.name == wanted):
        advice = f"the model {weights.name}" if weights.name else "no model"
        raise WeightsError(
            f"{weights.source}: does not fit {model}; it holds {weights.title}. "
            f"Give {advice}, or other weights."
        )
    elif wanted is not None and weights.name:
        weights = _in_zoo(weights, weights.name)
    return replace(weights, notes=(f"{weights.source} holds {weights.title}.", *weights.notes))


def _in_graph(weights: Pretrained, graph: Graph, graph_source: str) -> Pretrained:
    """A symbol file's network takes arrays of its own names, or else those of the same layers."""
    # What was assumed for another graph need not hold for this one.
    by_name = replace(
        weights,
        arrays=weights.stored,
        input_shape=None if weights.size_note else weights.input_shape,
        preprocessing=None if weights.pixel_note else weights.preprocessing,
        notes=(),
    )
    try:
        return with_graph(by_name, graph, graph_source)
    except WeightsError:
        keys = weights.keys_for(graph) if weights.graph else {}
        if keys.keys() != graph.parameters.keys():
            raise
    arrays = {name: weights.arrays[key] for name, key in keys.items()}
    return with_graph(replace(weights, arrays=arrays), graph, graph_source)


def _in_zoo(weights: Pretrained, name: str) -> Pretrained:
    """The same network under the zoo's parameter names, with the source's eps."""
    graph = weights.known_graph()
    if len(eps := eps_values(graph)) > 1:
        return replace(weights, names=(name,))  # Only its own graph has an eps for each norm.
    net = catalog.members()[name].as_in(graph).body(next(iter(eps), None))
    if head := find_head(graph.outputs[0]):
        net = dense(net, head.class_count, bias=len(head.parameters) > 1, name=HEAD)
    ours = Graph.of(net)
    arrays = weights.rekeyed(shared_parameters(ours, graph), ours)
    return replace(weights, graph=ours, arrays=arrays, names=(name,))


def _reading_all_parts(weights: Pretrained) -> Pretrained:
    """A class token tells what a picture is of. A tag or a number may hang on any detail."""
    graph = weights.known_graph()
    if not weights.name or find_head(graph.outputs[0]):
        return weights
    if (pooled := catalog.members()[weights.name].as_in(graph).pooled) is None:
        return weights
    ours = Graph.of(pooled().body(max(eps_values(graph))))
    return (
        replace(weights, graph=ours)
        if ours.parameters.keys() == graph.parameters.keys()
        else weights
    )


def _with_two_logits(weights: Pretrained) -> Pretrained:
    """Puts a logit of 0 before the head's one, z. The softmax of the two is 1 - s(z) and s(z)."""
    output = weights.known_graph().outputs[0]
    head = find_head(output)
    assert head is not None
    if any(isinstance(node.op, ScalarAffine) and node.op.shift for node in head.nodes):
        raise WeightsError(
            f"{weights.source}: adds a number to its one logit. Put that into the head's bias."
        )
    arrays = dict(weights.arrays)
    for node in head.nodes:
        for slot, source in zip(node.op.slots, node.inputs[1:], strict=True):
            own = arrays[source.name]
            first = own if slot in ("gamma", "running_var") else np.zeros_like(own)
            arrays[source.name] = np.concatenate([first, own])
    logits = head.resized(2)
    # Only under a softmax does a norm on the logits count as part of the head.
    graph = Graph.of(softmax(logits) if ending_of(output) else logits)
    return replace(weights, graph=graph, arrays=arrays)


def _why_unknown(keys: Sequence[str]) -> str:
    return (
        f"The head ({some_of(keys, 3)}) is not just a linear layer on the features, and the "
        "file does not say what stood between the layers."
    )


def _shape_of(node: Symbol, sample: Shape) -> Shape:
    graph = Graph.of(node)
    return graph.infer_shapes({graph.inputs[0]: (1, *sample)})[graph.outputs[0].name]


def _headed(embedding: Symbol, sample: Shape, class_count: int) -> Symbol:
    shape = _shape_of(embedding, sample)
    if len(shape) == 4 and math.prod(shape[2:]) > 1:
        embedding = global_avg_pool(embedding)
    return add_head(embedding, class_count)


def _why_replaced(own: tuple[str, ...], wanted: tuple[str, ...]) -> str:
    if not own:
        return f"The weights have no head, so one for {len(wanted)} classes is added."
    if len(own) != len(wanted):
        return f"The head for {len(own)} classes is replaced by one for {len(wanted)}."
    return f"The head is replaced, because its classes ({some_of(own, 3)}) are not the data's."
