"""Fusion: element-wise work moves into the kernels around it, so activations cross memory less.

1. Chains of per-channel arithmetic, sums, ReLUs and ReLU gradients become one blend each.
2. A blend that alone uses a convolution's or a pool gradient's result becomes its epilogue.
3. A blend that only such kernels use is never stored: each works it out again as it loads it.
4. Sums by channel are taken by the instruction that makes their input.

Where convolutions come from a library, 2 and 3 are left out, and only blends take sums.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from session.compiler.program import Blend, Instruction, Part
from session.graph.op import Op, Term
from session.graph.ops.activation import Relu, WherePositive
from session.graph.ops.arithmetic import Add, Copy
from session.graph.ops.channel import CentredSums, ChannelAffine, ChannelSum, Moments
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient

MAX_PARTS = 3
SUMS = (Moments, CentredSums, ChannelSum)

_TAKE_EPILOGUE = (Convolve, ConvolveInputGradient, MaxPoolGradient, SumPoolGradient)
#: How many of an operator's first operands may be blends.
_BLENDED_OPERANDS: dict[type[Op], int] = {
    Convolve: 1,
    ConvolveInputGradient: 1,
    ConvolveWeightGradient: 2,
    Pool: 1,
    MaxPoolGradient: 2,
    ChannelSum: 1,
}

#: Instructions by their output, in the order to run them.
_Listing = dict[Term, Instruction]


def fuse(
    instructions: Iterable[Instruction], kept: Collection[Term], into_kernels: bool = True
) -> list[Instruction]:
    """The same computation in fewer instructions, still storing every term in `kept`."""
    listing = {instruction.output: instruction for instruction in instructions}
    for rewrite in (_gather_blends, *((_attach_epilogues, _inline_blends) if into_kernels else ())):
        rewrite(listing, _readers(listing, kept))
    _attach_sums(listing, _TAKE_EPILOGUE if into_kernels else ())
    return list(listing.values())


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
    def parts(term: Term, room: int = MAX_PARTS) -> tuple[Part, ...]:
        """`term` as a sum of parts, taking over its own instruction where nothing else needs it."""
        blend = _blend_of(listing.get(term))
        if blend is None or blend.relu or blend.gate or len(blend.parts) > room:
            return (Part(term),)
        if len(readers[term]) > 1:
            return (Part(term),)
        del listing[term]
        return blend.parts

    for term, instruction in list(listing.items()):
        if len(term.shape) not in (2, 4):
            continue
        match term.op, term.inputs:
            case ChannelAffine(scaled, shifted), (x, *vectors):
                scale, shift = vectors[0] if scaled else None, vectors[-1] if shifted else None
                blend = Blend((Part(x, scale, shift),))
            case Add(), (a, b) if a.shape == b.shape:
                left = parts(a, MAX_PARTS - 1)
                blend = Blend(left + parts(b, MAX_PARTS - len(left)))
            case Relu(), (x,):
                blend = Blend(parts(x), relu=True)
            case WherePositive(), (x, gate):
                blend = Blend(parts(x), gate=Part(gate))
            case _:
                continue
        listing[term] = replace(instruction, op=Copy(), operands=(blend,))


def _attach_epilogues(listing: _Listing, readers: dict[Term, list[Term | None]]) -> None:
    for term, instruction in list(listing.items()):
        if (blend := _blend_of(instruction)) is None:
            continue
        candidates = [
            part
            for part in blend.parts
            if isinstance(part.tensor.op, _TAKE_EPILOGUE) and readers[part.tensor] == [term]
        ]
        if candidates:
            last = max(candidates, key=lambda part: part.tensor.order)
            others = tuple(part for part in blend.parts if part is not last)
            epilogue = replace(blend, parts=(last, *others))
            listing[term] = replace(listing.pop(last.tensor), output=term, epilogue=epilogue)


def _inline_blends(listing: _Listing, readers: dict[Term, list[Term | None]]) -> None:
    for term in list(listing):
        blend = _blend_of(listing[term])
        if blend is None or blend.gate is not None:
            continue
        users = [reader for reader in readers[term] if reader is not None]
        # Several parts are several tensors to read, which only pays for a few readers.
        if len(users) < len(readers[term]) or (len(blend.parts) > 1 and len(users) > 3):
            continue
        rewritten = {user: _with_blend(listing[user], term, blend) for user in users}
        if not any(term in instruction.reads() for instruction in rewritten.values()):
            listing.update(rewritten)
            del listing[term]


def _with_blend(instruction: Instruction, term: Term, blend: Blend) -> Instruction:
    """`instruction` working out `blend` wherever it can, in place of reading `term`."""

    def regated(user: Blend) -> Blend:
        # A ReLU's result is above 0 exactly where its input is.
        if user.gate == Part(term) and len(blend.parts) == 1:
            return replace(user, gate=blend.parts[0])
        return user

    blended = _BLENDED_OPERANDS.get(type(instruction.op), 0)
    operands = tuple(
        blend if index < blended and operand == Blend.of(term) else regated(operand)
        for index, operand in enumerate(instruction.operands)
    )
    epilogue = instruction.epilogue and regated(instruction.epilogue)
    return replace(instruction, operands=operands, epilogue=epilogue)


def _attach_sums(listing: _Listing, takers: tuple[type[Op], ...]) -> None:
    for term, instruction in list(listing.items()):
        maker = listing.get(term.inputs[0]) if isinstance(term.op, SUMS) else None
        if maker is None or maker.sums is not None or maker.phase != instruction.phase:
            continue
        if isinstance(maker.op, takers) or _blend_of(maker) is not None:
            listing[maker.output] = replace(maker, sums=term)
            del listing[term]
