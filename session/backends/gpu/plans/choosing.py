"""From an instruction to its plan."""

import math

from session.backends.gpu.launch import MOST_ELEMENTS
from session.backends.gpu.plans.blends import plan_blend, plan_formula
from session.backends.gpu.plans.maps import plan_convolution, plan_copy, plan_dropout, plan_pool
from session.backends.gpu.plans.matrix import plan_attention, plan_attention_gradient, plan_matmul
from session.backends.gpu.plans.plan import Plan
from session.backends.gpu.plans.rows import plan_rows, plan_sum
from session.backends.gpu.plans.vectors import plan_vectors
from session.compiler.program import Instruction, Program
from session.compiler.reduction import sums_innermost
from session.graph.ops.activation import Softmax
from session.graph.ops.arithmetic import Copy
from session.graph.ops.channel import ChannelSum, RowSums, Sums, SumTo
from session.graph.ops.dropout import DropoutMask
from session.graph.ops.elementwise import Elementwise
from session.graph.ops.indexing import Concat, Crop, Uncrop
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.matrix import Attention, AttentionGradient, MatMul
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient
from session.graph.ops.shape import Reinterpret, Transpose


def plan_for(program: Program, instruction: Instruction, *, tf32: bool) -> Plan:
    plan, first = Plan(program, tf32), instruction.operands[0]
    if any(math.prod(x.shape) > MOST_ELEMENTS for x in (*instruction.reads(), instruction.output)):
        return plan
    y, inputs = plan.view(instruction.output), [plan.view(x.tensor) for x in instruction.operands]
    match op := instruction.op:
        case Convolve():
            plan_convolution(plan, "forward", op, inputs[0], inputs[1], y)
        case ConvolveInputGradient():
            plan_convolution(plan, "input gradient", op.forward, y, inputs[1], inputs[0])
        case ConvolveWeightGradient():
            plan_convolution(plan, "weight gradient", op.forward, inputs[1], y, inputs[0])
        case Copy() if not first.is_plain:
            plan_blend(plan, first, y, instruction.sums)
        case Elementwise():
            plan_formula(plan, instruction, program.places[instruction.output].layout)
        case Sums() if sums_innermost(instruction):
            plan_blend(plan, first, None, instruction.output)
        case Copy() | Reinterpret() | Transpose() | Crop() | Uncrop() | Concat():
            plan_copy(plan, op, y, inputs)
        case Pool() | MaxPoolGradient() | SumPoolGradient():
            plan_pool(plan, op, y, inputs)
        case DropoutMask():
            plan_dropout(plan, op, y, *inputs)
        case ChannelSum() | SumTo():
            plan_sum(plan, instruction, y, *inputs)
        case RowSums() | Softmax():
            plan_rows(plan, op, y, *inputs)
        case MatMul():
            plan_matmul(plan, y, *inputs)
        case Attention(heads):
            plan_attention(plan, heads, y, inputs)
        case AttentionGradient(heads):
            plan_attention_gradient(plan, heads, y, inputs)
        case _:
            plan_vectors(plan, op, y, inputs)
    return plan
