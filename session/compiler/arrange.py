"""Gives each term a layout, and copies a term wherever an operator needs it in another."""

from dataclasses import replace

from session.compiler.layout import ROW_ORDER, Layout, Permuted
from session.compiler.lower import Step
from session.compiler.parameters import ParameterTable
from session.graph.op import Constant, Given, Shape, Term
from session.graph.ops.arithmetic import ByChannel, Copy
from session.graph.ops.channel import Sums
from session.graph.ops.dropout import DropoutMask
from session.graph.ops.elementwise import Elementwise, SumTo
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.norm import LocalResponseNorm, LocalResponseNormGradient
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient
from session.graph.ops.shape import Concat, Crop, Pad

#: For these, four axes mean images. Every other operator takes and gives row order.
_ON_MAPS = (
    *(Given, Constant, DropoutMask, Sums, SumTo, Concat, Crop, Pad),
    *(Convolve, ConvolveInputGradient, ConvolveWeightGradient),
    *(Pool, MaxPoolGradient, SumPoolGradient, LocalResponseNorm, LocalResponseNormGradient),
)


def arrange(
    step: Step, parameters: ParameterTable, map_layout: Layout
) -> tuple[Step, dict[Term, Layout]]:
    arranger = _Arranger(parameters, map_layout)
    return step.rewritten(arranger.arranged), arranger.layouts


class _Arranger:
    def __init__(self, parameters: ParameterTable, map_layout: Layout) -> None:
        self.layouts: dict[Term, Layout] = {}
        self._parameters, self._map_layout = parameters, map_layout
        self._copies: dict[tuple[Term, Layout], Term] = {}

    def arranged(self, term: Term, inputs: tuple[Term, ...]) -> Term:
        op, on_maps = term.op, isinstance(term.op, _ON_MAPS)
        layout = self._usual(term.shape, on_maps)
        wanted = [self._usual(x.shape, on_maps) for x in inputs]
        if isinstance(op, Given) and op.source == "parameter":
            layout = self._parameters.slots[op.name].layout
        elif isinstance(op, Convolve | ConvolveInputGradient):
            wanted[1] = self.layouts[inputs[1]]
        elif isinstance(op, Elementwise):
            layout = self._joint(term, inputs)
            wanted = [_trailing(layout.axes(term.shape), len(x.shape)) for x in inputs]
        inputs = tuple(map(self._in_layout, inputs, wanted))
        term = term if inputs == term.inputs else replace(term, inputs=inputs)
        self.layouts[term] = layout
        return term

    def _usual(self, shape: Shape, on_maps: bool) -> Layout:
        """Of two layouts that agree, an array always gets the same."""
        is_map = len(shape) == 4 and (on_maps or self._map_layout.agrees(ROW_ORDER, shape))
        return self._map_layout if is_map else ROW_ORDER

    def _joint(self, term: Term, inputs: tuple[Term, ...]) -> Layout:
        """An element-wise operator follows its largest inputs, and images before all."""
        largest = [self.layouts[x] for x in inputs if x.shape == term.shape]
        on_maps = isinstance(term.op, ByChannel) or not largest or self._map_layout in largest
        usual = self._usual(term.shape, on_maps)
        return usual if on_maps or usual.agrees(largest[0], term.shape) else largest[0]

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
    order = tuple(axis - missing for axis in axes if axis >= missing)
    return ROW_ORDER if order == tuple(range(rank)) else Permuted(order)
