"""Plans sums along axes, layer norm's statistics and softmax."""

from typing import Any

from session.backends.gpu.launch import THREADS, WARP, Launch, blocks, power_of_two
from session.backends.gpu.plans.plan import Plan, View
from session.backends.gpu.sources import Module
from session.compiler.layout import OWN_TYPE, with_order
from session.compiler.program import Instruction
from session.compiler.reduction import Reduction, reduction_of
from session.graph.ops.activation import Softmax
from session.graph.ops.channel import ChannelSum, RowMoments, RowSums, SumTo

#: With fewer terms each, threads would spend longer on joining their sums than on taking them.
_TERMS_A_THREAD = 8


def by_row(module: Module, kernel: str, rows: int, columns: int, **arguments: Any) -> Launch:
    """A kernel of rows.cu in which up to a warp of threads shares each row."""
    across = min(power_of_two(blocks(columns, _TERMS_A_THREAD)), WARP)
    down = THREADS // across
    arguments |= {"rows": rows, "columns": columns}
    return Launch(module, kernel, (blocks(rows, down),), (across, down), arguments)


def plan_rows(
    plan: Plan, op: RowSums | Softmax, y: View, x: View, other: View | None = None
) -> None:
    """The compiler has put the axis innermost."""
    columns = x.shape[op.axis]
    module = Module("rows", x.number_type, y.number_type, other.number_type if other else OWN_TYPE)
    arguments: dict[str, Any] = {"means": y, "other": other}
    if isinstance(op, RowMoments):
        arguments = {"means": y, "eps": op.eps}
    elif isinstance(op, Softmax):
        arguments = {"y": y, "pitch": columns}
    plan.add(op.kind, by_row(module, op.kind, x.size // columns, columns, x=x, **arguments))


def plan_sum(plan: Plan, instruction: Instruction, y: View, x: View) -> None:
    op = instruction.op
    if (reduction := reduction_of(instruction)) is None:
        # The summed axes lie apart, so a copy puts them first.
        axes = instruction.operands[0].layout.axes(x.shape)
        kept = [op.axis] if isinstance(op, ChannelSum) else [n for n in axes if y.shape[n] > 1]
        order = (*(axis for axis in axes if axis not in kept), *kept)
        x = plan.packed(x, x.number_type, with_order(order))
        reduction = Reduction(1, x.size // y.size, y.size)
    # Neighbouring threads read neighbouring numbers, which lie along `inner` if there is one.
    down = min(power_of_two(blocks(reduction.summed, _TERMS_A_THREAD)), THREADS)
    across = max(THREADS // down, min(power_of_two(reduction.inner), WARP))
    arguments = {"y": y, "x": x, "scale": op.scale if isinstance(op, SumTo) else 1, "size": y.size}
    arguments |= {"summed": reduction.summed, "inner": reduction.inner}
    module = Module("rows", x.number_type, y.number_type)
    grid, block = (blocks(y.size, across),), (across, THREADS // across)
    plan.add(op.kind, Launch(module, "sum_middle", grid, block, arguments))
