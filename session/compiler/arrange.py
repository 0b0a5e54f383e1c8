"""Gives each term a layout, and copies a term wherever an operator needs it in another."""

from dataclasses import replace

from session.compiler.layout import ROW_ORDER, Layout, Target, with_order
from session.compiler.lower import Step
from session.compiler.parameters import ParameterTable
from session.graph.op import Constant, Given, Shape, Term
from session.graph.ops.activation import Softmax
from session.graph.ops.arithmetic import ByChannel, Copy
from session.graph.ops.channel import ChannelSum, RowSums, Sums, SumTo
from session.graph.ops.dropout import DropoutMask
from session.graph.ops.elementwise import Elementwise
from session.graph.ops.indexing import Concat, Crop, Uncrop
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.matrix import MatMul
from session.graph.ops.norm import LocalResponseNorm, LocalResponseNormGradient
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient
from session.graph.ops.shape import Transpose

#: For these, four axes mean images. Every other operator takes and gives row order.
_ON_MAPS = (
    *(Given, Constant, DropoutMask, Sums),
    *(Convolve, ConvolveInputGradient, ConvolveWeightGradient),
    *(Pool, MaxPoolGradient, SumPoolGradient, LocalResponseNorm, LocalResponseNormGradient),
)


#: These read any layout, and give that of their first input.
_FOLLOWING = (ChannelSum, SumTo, Concat, Crop, Uncrop)


def arrange(
    step: Step, parameters: ParameterTable, target: Target
) -> tuple[Step, dict[Term, Layout]]:
    if not target.fuses:  # the reference takes no such liberties
        return step, dict.fromkeys(step.layers, ROW_ORDER)
    arranger = _Arranger(parameters, target.map_layout)
    return step.rewritten(arranger.arranged), arranger.layouts


class _Arranger:
    def __init__(self, parameters: ParameterTable, map_layout: Layout) -> None:
        self.layouts: dict[Term, Layout] = {}
        self._parameters, self._map_layout = parameters, map_layout
        self._copies: dict[tuple[Term, Layout], Term] = {}

    def arranged(self, term: Term, inputs: tuple[Term, ...]) -> Term:
        layout, wanted = self._layouts(term, inputs)
        inputs = tuple(map(self._in_layout, inputs, wanted))
        term = term if inputs == term.inputs else replace(term, inputs=inputs)
        self.layouts[term] = layout
        return term

    def _layouts(self, term: Term, inputs: tuple[Term, ...]) -> tuple[Layout, list[Layout]]:
        """That of the result, and those in which the operator needs its inputs."""
        op, shape, given = term.op, term.shape, [self.layouts[x] for x in inputs]
        on_maps = isinstance(op, _ON_MAPS)
        usual, wanted = self._usual(shape, on_maps), [self._usual(x.shape, on_maps) for x in inputs]
        match op:
            case Given(source="parameter"):
                stored = self._parameters.slots[op.name].layout
                return self._usual(shape, on_maps=False) if stored == ROW_ORDER else stored, []
            case Convolve() | ConvolveInputGradient():
                return usual, [wanted[0], given[1]]
            case Elementwise():
                joint = self._joint(term, inputs)
                return joint, [_trailing(joint.axes(shape), len(x.shape)) for x in inputs]
            case Transpose():
                return self._plainest(given[0].transposed(op.order(inputs[0].shape)), shape), given
            case MatMul():
                return usual, given
            case RowSums(axis) | Softmax(axis):
                rank = len(inputs[0].shape)
                rows = with_order((*(n for n in range(rank) if n != axis % rank), axis % rank))
                result = self._plainest(rows, shape) if isinstance(op, Softmax) else usual
                return result, [rows] * len(inputs)
            case _ if isinstance(op, _FOLLOWING):
                return self._plainest(given[0], shape) if len(shape) > 1 else usual, given
        return usual, wanted

    def _plainest(self, layout: Layout, shape: Shape) -> Layout:
        usual = (self._usual(shape, on_maps=True), ROW_ORDER)
        return next((each for each in usual if each.agrees(layout, shape)), layout)

    def _usual(self, shape: Shape, on_maps: bool) -> Layout:
        """Of two layouts that agree, an array always gets the same."""
        is_map = len(shape) == 4 and (on_maps or self._map_layout.agrees(ROW_ORDER, shape))
        return self._map_layout if is_map else ROW_ORDER

    def _joint(self, term: Term, inputs: tuple[Term, ...]) -> Layout:
        """An element-wise operator follows its largest inputs, and images before all."""
        largest = [self.layouts[x] for x in inputs if x.shape == term.shape]
        if isinstance(term.op, ByChannel) or not largest or self._map_layout in largest:
            return self._usual(term.shape, on_maps=True)
        return self._plainest(largest[0], term.shape)

    def _in_layout(self, term: Term, layout: Layout) -> Term:
        if self.layouts[term].agrees(layout, term.shape):
            return term
        if (term, layout) not in self._copies:
            copy = self._copies[term, layout] = Term(Copy(), (term,), term.shape, term.order + 0.25)
            self.layouts[copy] = layout
        return self._copies[term, layout]


def _trailing(axes: tuple[int, ...], rank: int) -> Layout:
    """The same order for an input with fewer axes, which broadcasting lines up with the last."""
    missing = len(axes) - rank
    return with_order(tuple(axis - missing for axis in axes if axis >= missing))
