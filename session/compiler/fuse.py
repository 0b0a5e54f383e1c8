"""Fusion: element-wise work moves into the kernels around it, so activations cross memory less.

1. Chains of element-wise operators become one blend each.
2. A blend that alone uses a convolution's or a pool gradient's result becomes its epilogue.
3. A blend that only such kernels and other blends use is never stored: each works it out again.
4. Sums by channel are taken by the instruction that makes their input.
5. A convolution's two gradients become one instruction, where the backend gains by that.

Where convolutions come from a library, 2 and 3 are left out, and only blends take sums.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from session.compiler.blend import Blend, Input
from session.compiler.layout import Layout
from session.compiler.program import Instruction
from session.compiler.reduction import reduction_of, sums_innermost
from session.graph.formula import variables
from session.graph.op import Op, Term
from session.graph.ops.arithmetic import Copy
from session.graph.ops.elementwise import Elementwise
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient

#: Beyond these, a blend's values would not stay in registers.
MAX_TENSORS, _MAX_INPUTS, _MAX_PARTS = 4, 12, 64
#: A formula with no more parts is as quick to work out again as its result is to read.
_CHEAP_PARTS = 14
_TAKE_EPILOGUE = (Convolve, ConvolveInputGradient, MaxPoolGradient, SumPoolGradient)
#: How many of an operator's first operands may be blends.
_BLENDED_OPERANDS: dict[type[Op], int] = {
    Convolve: 1,
    ConvolveInputGradient: 1,
    ConvolveWeightGradient: 2,
    Pool: 1,
    MaxPoolGradient: 2,
}

#: Instructions by their output, in the order to run them.
_Listing = dict[Term, Instruction]


def fuse(
    instructions: Iterable[Instruction],
    layouts: Mapping[Term, Layout],
    kept: Collection[Term],
    into_kernels: bool = True,
) -> list[Instruction]:
    """The same computation in fewer instructions, still storing every term in `kept`."""
    listing = {each.output: _as_blend(each, layouts[each.output]) for each in instructions}
    for rewrite in (_gather_blends, *((_attach_epilogues, _inline_blends) if into_kernels else ())):
        rewrite(listing, _readers(listing, kept))
    _attach_sums(listing, _TAKE_EPILOGUE if into_kernels else ())
    return list(listing.values())


def join_gradients(
    instructions: Sequence[Instruction], gains: Callable[[Instruction], bool]
) -> list[Instruction]:
    """Moves weight gradients into the input gradients that have the same dy."""
    listing = {each.output: each for each in instructions}
    readers = _readers(listing, ())
    waiting = {
        (each.layer, each.operands[0]): each
        for each in instructions
        if isinstance(each.op, ConvolveWeightGradient) and not readers[each.output]
    }
    for each in instructions:
        partner = waiting.get((each.layer, each.operands[0]))
        if partner and isinstance(each.op, ConvolveInputGradient):
            joined = replace(each, weight_gradient=partner)
            if gains(joined):
                listing[each.output] = joined
                del listing[partner.output]
    return list(listing.values())


def _as_blend(instruction: Instruction, layout: Layout) -> Instruction:
    op, term = instruction.op, instruction.output
    if not isinstance(op, Elementwise):
        return instruction
    inputs = tuple(map(Input, term.inputs, op.aligned(*(x.shape for x in term.inputs))))
    blend = Blend(op.formula(*variables(len(inputs))), inputs, term.shape, layout)
    return replace(instruction, op=Copy(), operands=(blend,)) if _fits(blend) else instruction


def _fits(blend: Blend) -> bool:
    return (
        len(blend.tensors) <= MAX_TENSORS
        and len(blend.inputs) <= _MAX_INPUTS
        and len(blend.formula.parts) <= _MAX_PARTS
        and blend.accesses is not None
    )


def _readers(listing: _Listing, kept: Collection[Term]) -> dict[Term, list[Term | None]]:
    """For each term, the output of each instruction that reads it; None stands for the caller."""
    readers: dict[Term, list[Term | None]] = defaultdict(list, {term: [None] for term in kept})
    for instruction in listing.values():
        for term in instruction.reads():
            readers[term].append(instruction.output)
    return readers


def _blend_of(instruction: Instruction | None) -> Blend | None:
    """The blend that an instruction stores, if that is all it does."""
    if instruction is None or not isinstance(instruction.op, Copy):
        return None
    return None if instruction.operands[0].is_plain else instruction.operands[0]


def _gather_blends(listing: _Listing, readers: dict[Term, list[Term | None]]) -> None:
    for term, instruction in list(listing.items()):
        if (blend := _blend_of(instruction)) is None:
            continue
        for source in blend.tensors:
            inner = _blend_of(listing.get(source))
            is_private = inner and set(readers[source]) == {term} and source.shape == term.shape
            if inner and is_private and _fits(merged := blend.inlining(source, inner)):
                blend = merged
                del listing[source]
        listing[term] = replace(instruction, operands=(blend,))


def _attach_epilogues(listing: _Listing, readers: dict[Term, list[Term | None]]) -> None:
    for term, instruction in list(listing.items()):
        if (blend := _blend_of(instruction)) is None:
            continue
        candidates = [
            source
            for source in blend.tensors
            if isinstance(source.op, _TAKE_EPILOGUE) and set(readers[source]) == {term}
            if source.shape == term.shape
        ]
        if candidates:
            last = max(candidates, key=lambda source: source.order)
            epilogue = blend.leading_with(last)
            listing[term] = replace(listing.pop(last), output=term, epilogue=epilogue)


def _inline_blends(listing: _Listing, readers: dict[Term, list[Term | None]]) -> None:
    saved = _saved_for_backward(listing)
    for term in list(listing):
        users = {reader for reader in readers[term] if reader is not None}
        if (blend := _blend_of(listing[term])) is None or None in readers[term]:
            continue
        is_cheap = len(blend.formula.parts) <= _CHEAP_PARTS
        # Its two tensors are kept anyway. In a residual network, that is every other unit's sum.
        saves_memory = is_cheap and len(blend.tensors) == 2 and saved >= {term, *blend.tensors}
        is_free = saves_memory or len(blend.tensors) <= 1
        # Several tensors to read, or much to work out from them, only pay for a few readers.
        if not is_free and len(users) > (3 if is_cheap else 1):
            continue
        rewritten = {user: _with_blend(listing[user], term, blend, is_free) for user in users}
        if not any(term in instruction.reads() for instruction in rewritten.values()):
            listing.update(rewritten)
            del listing[term]


def _saved_for_backward(listing: _Listing) -> set[Term]:
    read = {term for each in listing.values() if each.phase == "backward" for term in each.reads()}
    return {term for term in read if term in listing and listing[term].phase == "forward"}


def _with_blend(instruction: Instruction, term: Term, inner: Blend, nests: bool) -> Instruction:
    """`instruction` working out `inner` wherever it can, in place of reading `term`."""

    def inlined(blend: Blend) -> Blend:
        # Sums that fed sums would be worked out again all the way down a residual network.
        if blend.shape != term.shape or not (nests or blend.is_plain):
            return blend
        return merged if _fits(merged := blend.inlining(term, inner)) else blend

    count = _blended_operands(instruction)
    operands = (*map(inlined, instruction.operands[:count]), *instruction.operands[count:])
    epilogue = instruction.epilogue and inlined(instruction.epilogue)
    return replace(instruction, operands=operands, epilogue=epilogue)


def _blended_operands(instruction: Instruction) -> int:
    if reduction := reduction_of(instruction):
        return 2 if all(x.extents[2] == reduction.width for x in instruction.operands) else 0
    return 1 if _blend_of(instruction) else _BLENDED_OPERANDS.get(type(instruction.op), 0)


def _attach_sums(listing: _Listing, takers: tuple[type[Op], ...]) -> None:
    for term, instruction in list(listing.items()):
        maker = listing.get(term.inputs[0]) if sums_innermost(instruction) else None
        if maker is None or maker.sums is not None or maker.phase != instruction.phase:
            continue
        if isinstance(maker.op, takers) or _blend_of(maker) is not None:
            listing[maker.output] = replace(maker, sums=term)
            del listing[term]
