"""Merges terms that compute the same thing.

A gradient rule asks again for what its forward rule made, such as a batch's moments or a dropout
mask. This pass turns the second request into a use of the first.
"""

from dataclasses import replace

from session.compiler.lower import Step
from session.graph.op import Op, Term


def merge_common_subexpressions(step: Step) -> Step:
    first: dict[tuple[Op, tuple[Term, ...]], Term] = {}
    merged: dict[Term, Term] = {}
    layers: dict[Term, str] = {}
    for term in sorted(step.layers, key=lambda term: term.order):
        inputs = tuple(merged[source] for source in term.inputs)
        merged[term] = first.setdefault((term.op, inputs), replace(term, inputs=inputs))
        layers.setdefault(merged[term], step.layers[term])
    return Step(
        outputs=[merged[term] for term in step.outputs],
        heads=[merged[term] for term in step.heads],
        statistics=[(name, merged[term]) for name, term in step.statistics],
        gradients={name: merged[term] for name, term in step.gradients.items()},
        layers=layers,
    )
