"""Merges terms that compute the same thing.

A gradient rule asks again for what its forward rule made, such as a batch's moments or a dropout
mask. This pass turns the second request into a use of the first.
"""

from dataclasses import replace

from session.compiler.lower import Step
from session.graph.op import Op, Term


def merge_common_subexpressions(step: Step) -> Step:
    first: dict[tuple[Op, tuple[Term, ...]], Term] = {}
    return step.rewritten(
        lambda term, inputs: first.setdefault((term.op, inputs), replace(term, inputs=inputs))
    )
