"""Symbols, and the named graph that a list of them stands for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

from session.base.records import record
from session.errors import GraphError, did_you_mean
from session.graph.op import SLOT_PARAMETERS, Constant, Op, Parameter, Role, Shape, Slot, Variable
from session.graph.ops.arithmetic import Add, Divide, Multiply, Power, ScalarAffine
from session.graph.ops.indexing import Index, Slice
from session.graph.ops.matrix import MatMul

_scope: ContextVar[str] = ContextVar("scope", default="")


@contextmanager
def nested_scope(name: str) -> Iterator[None]:
    """Puts `name.` before the names of the layers made inside."""
    token = _scope.set(f"{_scope.get()}{name}.")
    try:
        yield
    finally:
        _scope.reset(token)


class Symbol:
    """A node of a network, and with it the whole graph up to that node. It holds no array."""

    # Makes `array * symbol` an error rather than an array of symbols.
    __array_ufunc__ = None

    def __init__(self, op: Op, inputs: Sequence[Symbol] = (), name: str | None = None) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self._name = name
        self._prefix = _scope.get()
        # A graph holds named copies, which must still count as the symbols they were made from.
        self._origin = self

    @property
    def name(self) -> str:
        """The name given, or else the automatic one in the graph that ends here."""
        return self._name if self._name is not None else Graph.of(self).outputs[0].name

    def names(self) -> list[str]:
        """The names of all nodes, inputs and parameters among them, in the order of computation."""
        return [node.name for node in Graph.of(self).nodes]

    def __getitem__(self, key: object) -> Symbol:
        """A slice, as in NumPy; or, for a name, the graph up to that node, ready for a new head."""
        if isinstance(key, str):
            return Graph.of(self)[key]
        indices = key if isinstance(key, tuple) else (key,)
        return Symbol(Slice(tuple(map(_index, indices))), (self,))

    def __iter__(self) -> Iterator[Symbol]:
        raise TypeError("a symbol is not iterable; names() lists its nodes")

    def __add__(self, other: Symbol | float) -> Symbol:
        if isinstance(other, Symbol):
            return Symbol(Add(), (self, other))
        return Symbol(ScalarAffine(shift=_operand("+", other)), (self,))

    def __mul__(self, other: Symbol | float) -> Symbol:
        if isinstance(other, Symbol):
            return Symbol(Multiply(), (self, other))
        return Symbol(ScalarAffine(scale=_operand("*", other)), (self,))

    def __neg__(self) -> Symbol:
        return Symbol(ScalarAffine(-1.0), (self,))

    def __sub__(self, other: Symbol | float) -> Symbol:
        return self + -(other if isinstance(other, Symbol) else _operand("-", other))

    def __rsub__(self, other: float) -> Symbol:
        return Symbol(ScalarAffine(-1.0, _operand("-", other)), (self,))

    def __truediv__(self, other: Symbol | float) -> Symbol:
        if isinstance(other, Symbol):
            return Symbol(Divide(), (self, other))
        if (divisor := _operand("/", other)) == 0:
            raise GraphError("/ cannot divide a symbol by 0.")
        return self * (1 / divisor)

    def __rtruediv__(self, other: float) -> Symbol:
        return self**-1 * _operand("/", other)

    def __pow__(self, exponent: float) -> Symbol:
        if isinstance(exponent, Symbol):
            raise GraphError("** takes a number as its exponent. Write exp(b * log(a)) instead.")
        return Symbol(Power(_operand("**", exponent)), (self,))

    def __matmul__(self, other: Symbol) -> Symbol:
        return layer(MatMul(), self, other)

    def __rmatmul__(self, other: Symbol) -> Symbol:
        return layer(MatMul(), other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"<Symbol {self._name or self.op.kind}>"


def _operand(sign: str, value: object) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise GraphError(
            f"{sign} takes a symbol or a finite number, not {value!r:.40}. Give an array as "
            "an input, with layers.variable, or make it part of the network with layers.constant."
        )
    return float(value)


def _index(key: Any) -> Index:
    if key is None or key is ...:
        return "new" if key is None else "..."
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
    if not all(isinstance(n, Integral | None) and not isinstance(n, bool) for n in parts):
        raise GraphError(
            f"A symbol is indexed by a node's name, or by whole numbers, slices, None and ..., "
            f"not by {key!r:.40}."
        )
    start, *rest = (None if n is None else int(n) for n in parts)
    return (start, rest[0], rest[1]) if rest else start or 0


def layer(op: Op, *given: Symbol, name: str | None = None) -> Symbol:
    """Applies `op` in the current scope, with a new parameter for each one that is not given."""
    for symbol in given:
        if not isinstance(symbol, Symbol):
            raise GraphError(
                f"{name or op.kind}: expected a symbol, such as layers.variable('x'), "
                f"but got {type(symbol).__name__}."
            )
    if name is not None and not (isinstance(name, str) and name):
        raise GraphError(f"{op.kind}: a name must be a non-empty string, not {name!r}.")
    parameters = [Symbol(Variable()) for _ in op.slots[len(given) - 1 :]]
    return Symbol(op, (*given, *parameters), name and _scope.get() + name)


@record
class Use:
    """A parameter, with the first layer that reads it and its slot there, if it fills one."""

    parameter: Parameter
    layer: Symbol
    slot: Slot | None

    @property
    def role(self) -> Role:
        return self.parameter.role

    @property
    def is_statistic(self) -> bool:
        return self.role == "statistic"


class Graph:
    """A network in which every node has its own name."""

    def __init__(self, outputs: Sequence[Symbol]) -> None:
        order, names = _in_order(outputs)
        _name_the_rest(order, names)
        self._nodes: dict[str, Symbol] = {}
        for node in order:
            self._adopt(node, names)
        self.nodes = tuple(self._nodes.values())
        self.outputs = tuple(self._nodes[names[output._origin]] for output in outputs)

        self.parameters: dict[str, Use] = {}
        labels = set()
        for node in self.nodes:
            for slot, source in zip(node.op.slots, node.inputs[1:], strict=False):
                if slot != "label":
                    self._fill(node, slot, source)
                elif type(source.op) is Variable:
                    labels.add(source.name)
            for source in data_inputs(node):
                if isinstance(source.op, Parameter) and source.op.size:
                    self.parameters.setdefault(source.name, Use(source.op, node, None))
        stored = {*self.parameters, *(n.name for n in self.nodes if isinstance(n.op, Constant))}
        variables = [n.name for n in self.nodes if not n.inputs and n.name not in stored]
        data = {source.name for node in self.nodes for source in data_inputs(node)}
        self.labels = tuple(name for name in variables if name in labels)
        # An autoencoder's label is its input as well.
        self.inputs = tuple(name for name in variables if name not in labels or name in data)

    def _fill(self, node: Symbol, slot: Slot, source: Symbol) -> None:
        """A variable in a layer's slot is a parameter."""
        if type(source.op) is Variable:
            source.op = SLOT_PARAMETERS[slot]
        if isinstance(source.op, Parameter):
            self.parameters.setdefault(source.name, Use(source.op, node, slot))
        role = source.op.role if isinstance(source.op, Parameter) else None
        if role != "statistic" == SLOT_PARAMETERS[slot].role:
            raise GraphError(f"{node.name}: its {slot} must be a variable.")

    @classmethod
    def of(cls, net: Symbol | Graph | Sequence[Symbol]) -> Graph:
        """The graph whose outputs are `net`."""
        if isinstance(net, Graph):
            return net
        outputs = [net] if isinstance(net, Symbol) else net
        if not (
            isinstance(outputs, list | tuple)
            and outputs
            and all(isinstance(output, Symbol) for output in outputs)
        ):
            raise GraphError(f"A network is a symbol or a list of symbols, not {net!r:.80}.")
        return cls(outputs)

    def _adopt(self, node: Symbol, names: Mapping[Symbol, str]) -> None:
        name = names[node._origin]
        if (namesake := self._nodes.get(name)) is not None:
            if isinstance(node.op, Variable) and isinstance(namesake.op, Variable):
                stated = [op for op in (namesake.op, node.op) if _stated_shape(op)]
                if len(set(stated)) < 2:
                    namesake.op = stated[0] if stated else namesake.op
                    return
            raise GraphError(
                f"Two nodes are named {name!r}: a {namesake.op.kind} and a {node.op.kind}. "
                "Rename one, or build them in different scopes."
            )
        copy = Symbol(node.op, [self._nodes[names[x._origin]] for x in node.inputs], name)
        copy._origin = node._origin
        self._nodes[name] = copy

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def __getitem__(self, name: str) -> Symbol:
        if name not in self._nodes:
            raise GraphError(
                f"The network has no node {name!r}.{did_you_mean(str(name), self._nodes)}"
            )
        return self._nodes[name]

    def renamed(self, names: Mapping[str, str]) -> Graph:
        """The same network, in which the nodes in `names` have the new names given there."""
        copies: dict[str, Symbol] = {}
        for node in self.nodes:
            inputs = [copies[source.name] for source in node.inputs]
            copies[node.name] = Symbol(node.op, inputs, names.get(node.name, node.name))
        return Graph([copies[output.name] for output in self.outputs])

    def replaced(self, nodes: Mapping[str, Symbol]) -> Graph:
        """The same network, with `nodes` in the places of those that have these names."""
        copies = dict(nodes)
        for node in self.nodes:
            if node.name not in copies:
                inputs = [copies[source.name] for source in node.inputs]
                copies[node.name] = Symbol(node.op, inputs, node.name)
        return Graph([copies[output.name] for output in self.outputs])

    def needed_for(self, outputs: Iterable[str], given: Iterable[str] = ()) -> list[Symbol]:
        """The nodes that `outputs` depend on, in order, looking no further back than `given`."""
        needed, known = {self[name].name for name in outputs}, set(given)
        for node in reversed(self.nodes):
            if node.name in needed and node.name not in known:
                needed.update(source.name for source in node.inputs)
        return [node for node in self.nodes if node.name in needed]

    def infer_shapes(
        self, given: Mapping[str, Shape], outputs: Iterable[str] | None = None
    ) -> dict[str, Shape]:
        """The shape of every node, or of those that `outputs` need.

        `given` has the inputs' shapes. It may also name parameters, which are then checked, and
        inner nodes, which then stand for all that comes before them.
        """
        shapes = {name: tuple(shape) for name, shape in given.items()}
        wanted = [output.name for output in self.outputs] if outputs is None else outputs
        for node in self.needed_for(wanted, given):
            if (stated := _stated_shape(node.op)) and shapes.setdefault(
                node.name, stated
            ) != stated:
                raise GraphError(f"{node.name}: has the shape {stated}, not {shapes[node.name]}.")
            if node.name in shapes or isinstance(node.op, Variable):
                continue
            try:
                shapes[node.name] = _infer(node, shapes)
            except GraphError as error:
                raise GraphError(f"{node.name}: {error}") from None
        return shapes


def data_inputs(node: Symbol) -> tuple[Symbol, ...]:
    """The inputs that fill no slot."""
    return node.inputs[:1] if node.op.slots else node.inputs


def _stated_shape(op: Op) -> Shape | None:
    return op.size if isinstance(op, Parameter | Constant) else None


def _infer(node: Symbol, shapes: dict[str, Shape]) -> Shape:
    for source in data_inputs(node):
        if source.name not in shapes:
            raise GraphError(f"the shape of its input {source.name!r} is not given.")
    implied = node.op.implied(shapes[node.inputs[0].name])
    for slot, source in zip(node.op.slots, node.inputs[1:], strict=False):
        if (found := shapes.setdefault(source.name, implied[slot])) != implied[slot]:
            raise GraphError(
                f"an input of shape {shapes[node.inputs[0].name]} needs a {slot} of shape "
                f"{implied[slot]}, but {source.name!r} has shape {found}."
            )
    return node.op.shape(*(shapes[source.name] for source in node.inputs))


def _in_order(outputs: Sequence[Symbol]) -> tuple[list[Symbol], dict[Symbol, str]]:
    """One symbol for each node, inputs first, and the names that any copy of it already has."""
    order: dict[Symbol, Symbol] = {}
    names: dict[Symbol, str] = {}
    entered: set[Symbol] = set()
    # A stack of our own, because networks are deeper than Python lets recursion go.
    stack = [(output, False) for output in reversed(outputs)]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            order.setdefault(node._origin, node)
            if node._name is not None:
                names.setdefault(node._origin, node._name)
        elif node not in entered:
            entered.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
    return list(order.values()), names


def _name_the_rest(order: Sequence[Symbol], names: dict[Symbol, str]) -> None:
    taken = set(names.values())
    counts: Counter[str] = Counter()
    for node in order:
        if isinstance(node.op, Variable) and not _stated_shape(node.op):
            continue
        stem = node._prefix + node.op.kind
        while node._origin not in names:
            if (candidate := f"{stem}{counts[stem]}") not in taken:
                names[node._origin] = candidate
                taken.add(candidate)
            counts[stem] += 1
        for slot, source in zip(node.op.slots, node.inputs[1:], strict=False):
            names.setdefault(source._origin, f"{names[node._origin]}.{slot}")
