"""The first pass: a graph, with its gradient when training, as terms that have kernels."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from session.compiler.parameters import ParameterTable
from session.compiler.reorder import pooled_first
from session.graph.autodiff import Applied, differentiate
from session.graph.op import Constant, Given, Op, Shape, Term, Variable
from session.graph.ops.arithmetic import Divide, Multiply
from session.graph.ops.dropout import Dropout
from session.graph.ops.loss import Loss, MeanLoss
from session.graph.ops.norm import BatchNorm, values_per_channel
from session.graph.symbol import Graph, Symbol


class Request(NamedTuple):  # which is quick to look up, as every step does
    """Which step to compile. `inputs` may name inner nodes, and the step then starts from them."""

    inputs: tuple[tuple[str, Shape], ...]
    outputs: tuple[str, ...]
    training: bool = False
    input_grads: tuple[str, ...] = ()


@dataclass
class Step:
    """The results of a step, and the layer that each term behind them belongs to.

    Training computes the network's own outputs, the `heads`, whichever `outputs` are asked for.
    """

    outputs: list[Term] = field(default_factory=list)
    heads: list[Term] = field(default_factory=list)
    statistics: list[tuple[str, Term]] = field(default_factory=list)
    gradients: dict[str, Term] = field(default_factory=dict)
    layers: dict[Term, str] = field(default_factory=dict)

    def claim(self, layer: str, result: Term) -> None:
        """Credits `layer` with the terms behind `result` that belong to no layer yet."""
        pending = [result]
        while pending:
            if (term := pending.pop()) not in self.layers:
                self.layers[term] = layer
                pending += term.inputs

    def rewritten(self, rewrite: Callable[[Term, tuple[Term, ...]], Term]) -> "Step":
        """The step of what `rewrite` gives for each term in order, given its rewritten inputs."""
        new: dict[Term, Term] = {}
        step = Step()
        for term in sorted(self.layers, key=lambda term: term.order):
            new[term] = rewrite(term, tuple(new[source] for source in term.inputs))
            step.claim(self.layers[term], new[term])
        step.outputs = [new[term] for term in self.outputs]
        step.heads = [new[term] for term in self.heads]
        step.statistics = [(name, new[term]) for name, term in self.statistics]
        step.gradients = {name: new[term] for name, term in self.gradients.items()}
        return step


def lower(
    graph: Graph,
    parameters: ParameterTable,
    request: Request,
    reorders: bool = False,
    scales_loss: bool = False,
) -> Step:
    given = dict(request.inputs)
    heads = [output.name for output in graph.outputs] if request.training else []
    wanted = [*request.outputs, *heads]
    stored = {name: slot.shape for name, slot in parameters.slots.items()}
    shapes = graph.infer_shapes(stored | given, wanted)

    nodes = graph.needed_for(wanted, given)
    computed = [node for node in nodes if node.name not in given]
    exchanged = pooled_first(computed, {*wanted, *given}) if reorders else {}

    step = Step()
    values: dict[str, Term] = {}
    applied: list[Applied] = []
    for node in nodes:
        name = node.name
        if isinstance(node.op, Constant):
            values[name] = node.op()
        elif name in given or isinstance(node.op, Variable):
            values[name] = Given(shapes[name], name, "parameter" if name in stored else "input")()
        else:
            sources = tuple(source.name for source in node.inputs)
            inputs = tuple(values[source] for source in sources)
            op = exchanged.get(name) or _as_it_acts(node, shapes, parameters.fixed, request)
            values[name] = op.expand(*inputs)
            applied.append(Applied(name, op, sources, inputs, values[name]))
        step.claim(name, values[name])
    step.outputs = [values[name] for name in request.outputs]
    step.heads = [values[name] for name in heads]

    if request.training:
        _add_statistics(step, applied, parameters.fixed)
        gradients = {
            name: Given(shapes[name], name, "output_grad")()
            for name in heads
            if not isinstance(graph[name].op, Loss)
        }
        scale = Given((1,), "loss scale", "loss_scale")() if scales_loss else None
        if scale:
            gradients = {name: Multiply()(term, scale) for name, term in gradients.items()}
        learnt = [*parameters.trainable, *request.input_grads]
        for name, term in [*gradients.items(), *differentiate(applied, learnt, gradients, scale)]:
            step.claim(name, term)
        for name in request.input_grads:
            if scale and name in gradients:  # The backend unscales only the flat buffer.
                gradients[name] = Divide()(gradients[name], scale)
                step.claim(name, gradients[name])
        step.gradients = {name: gradients[name] for name in learnt if name in gradients}
    return step


def _as_it_acts(
    node: Symbol, shapes: Mapping[str, Shape], fixed: frozenset[str], request: Request
) -> Op:
    if not request.training:
        return node.op.for_inference()
    if isinstance(node.op, MeanLoss):
        return replace(node.op, samples=request.inputs[0][1][0])
    if isinstance(node.op, Dropout):
        return replace(node.op, salt=zlib.crc32(node.name.encode(errors="replace")))
    if isinstance(node.op, BatchNorm):
        # One value has no variance: normalising by it would give beta and spoil the statistics.
        is_lone = values_per_channel(shapes[node.name]) == 1
        if is_lone or fixed.issuperset(source.name for source in node.inputs[3:]):
            return node.op.for_inference()
    return node.op


def _add_statistics(step: Step, applied: list[Applied], fixed: frozenset[str]) -> None:
    for node in applied:
        if isinstance(node.op, BatchNorm) and not node.op.use_global_stats:
            moved = node.op.moved_statistics(*node.inputs)
            for name, term in zip(node.sources[3:], moved, strict=True):
                if name not in fixed:
                    step.statistics.append((name, term))
                    step.claim(node.name, term)
