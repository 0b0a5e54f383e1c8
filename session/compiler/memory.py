"""Plans the arena: every array gets an offset, and memory is reused after its last reader."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from session.compiler.layout import OWN_TYPE, ROW_ORDER, Layout, Target
from session.compiler.program import Instruction, Place, aligned
from session.graph.op import Term
from session.graph.ops.arithmetic import Copy
from session.graph.ops.shape import Reinterpret, Transpose

#: Smaller arrays keep their memory. Reusing it would save little and splinter the large holes.
_SMALL = 4096


class _Heap:
    """A best-fit allocator of offsets."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        fitting = [hole for hole in self._holes if hole[1] - hole[0] >= size]
        if fitting:
            start, stop = min(fitting, key=lambda hole: hole[1] - hole[0])
            self._holes.remove((start, stop))
            if start + size < stop:
                bisect.insort(self._holes, (start + size, stop))
            return start
        at_top = self._holes and self._holes[-1][1] == self.size
        start = self._holes.pop()[0] if at_top else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        stop = start + size
        index = bisect.bisect(self._holes, (start, stop))
        if index < len(self._holes) and self._holes[index][0] == stop:
            stop = self._holes.pop(index)[1]
        if index > 0 and self._holes[index - 1][1] == start:
            start = self._holes.pop(index - 1)[0]
        bisect.insort(self._holes, (start, stop))


def plan_memory(
    instructions: Sequence[Instruction],
    placed: Mapping[Term, Place],
    kept: Collection[Term],
    layouts: Mapping[Term, Layout],
    target: Target,
) -> tuple[list[Instruction], dict[Term, Place], int]:
    """The instructions that are more than a view, every term's place, and the arena's size.

    Terms in `placed` live outside the arena, and those in `kept` stay until the end. A term that
    no instruction writes is there from the start.
    """
    readers = defaultdict(list)
    for instruction in instructions:
        for term in instruction.reads():
            readers[term].append(instruction.output)
    number_types = target.number_types(layouts, readers)

    @functools.cache
    def storage(term: Term) -> Place:
        return placed.get(term) or Place(
            "arena", 0, layouts[term], number_types.get(term, OWN_TYPE)
        )

    def can_share(view: Term, source: Term) -> bool:
        inner, outer = storage(source), storage(view)
        if isinstance(view.op, Transpose):
            is_alike = outer.layout.agrees(
                inner.layout.transposed(view.op.order(source.shape)), view.shape
            )
        else:
            is_alike = all(storage(x).layout.agrees(ROW_ORDER, x.shape) for x in (view, source))
        return is_alike and outer.number_type == inner.number_type

    views: dict[Term, tuple[Term, int]] = {}
    work = []
    for instruction in instructions:
        term = instruction.output
        if term.op.is_view and can_share(term, *term.inputs):
            owner, offset = views.get(term.inputs[0], (term.inputs[0], 0))
            skipped = term.op.offset if isinstance(term.op, Reinterpret) else 0
            views[term] = (owner, offset + storage(term).number_type.size(skipped))
        else:
            work.append(instruction)

    def owner_of(term: Term) -> Term:
        return views[term][0] if term in views else term

    last_use = {
        owner_of(term): index
        for index, instruction in enumerate(work)
        for term in (*instruction.reads(), *instruction.writes())
    }
    last_use |= {owner_of(term): len(work) for term in kept}
    sizes = {
        term: aligned(storage(term).size(term.shape)) for term in last_use if term not in placed
    }
    dying = defaultdict(list)
    for term, size in sizes.items():
        if size >= _SMALL:
            dying[last_use[term]].append(term)

    heap = _Heap()
    written = {term for instruction in work for term in instruction.writes()}
    offsets = {
        term: heap.take(size)
        for term, size in sizes.items()
        if size < _SMALL or term not in written
    }
    for index, instruction in enumerate(work):
        reads = [owner_of(term) for term in instruction.reads()]
        in_step = _read_in_step(instruction)
        for term in in_step:
            is_alike = instruction.output in sizes and storage(term) == storage(instruction.output)
            if is_alike and term in dying[index] and reads.count(term) == in_step.count(term):
                # Its cache lines have just been read, so writing them costs no further miss.
                offsets[instruction.output] = offsets[term]
                dying[index].remove(term)
                break
        for term in instruction.writes():
            if term in sizes and term not in offsets:
                offsets[term] = heap.take(sizes[term])
        for term in dying[index]:
            heap.give_back(offsets[term], sizes[term])

    places = {**placed, **{term: replace(storage(term), offset=at) for term, at in offsets.items()}}
    for term, (owner, offset) in views.items():
        start = places[owner].offset + offset
        places[term] = replace(storage(term), space=places[owner].space, offset=start)
    return work, places, heap.size


def _read_in_step(instruction: Instruction) -> list[Term]:
    """The tensors of which the instruction reads each element just as it writes that element."""
    if isinstance(instruction.op, Copy):
        return instruction.operands[0].tensors
    late = instruction.epilogue.tensors[1:] if instruction.epilogue else []
    joined = instruction.weight_gradient
    return late + (joined.operands[1].tensors if joined else [])
