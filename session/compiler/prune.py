"""Keeps only the terms that a result needs, each in the first phase that needs it."""

from collections.abc import Iterable, Mapping

from session.compiler.blend import Blend
from session.compiler.layout import Layout
from session.compiler.program import Instruction, Phase
from session.graph.op import Term


def prune(
    results: Mapping[Phase, Iterable[Term]],
    layers: Mapping[Term, str],
    layouts: Mapping[Term, Layout],
) -> list[Instruction]:
    """One instruction for each needed term that is computed, in the order to run them."""
    instructions = []
    seen: set[Term] = set()
    for phase, roots in results.items():
        needed, pending = [], list(roots)
        while pending:
            if (term := pending.pop()) not in seen:
                seen.add(term)
                needed.append(term)
                pending += term.inputs
        for term in sorted(needed, key=lambda term: term.order):
            if operands := tuple(Blend.of(x, layouts[x]) for x in term.inputs):
                instructions.append(Instruction(layers[term], phase, term.op, operands, term))
    return instructions
