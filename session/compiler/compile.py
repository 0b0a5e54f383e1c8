"""Runs the passes in order."""

from session.compiler.arrange import arrange
from session.compiler.fuse import fuse, join_gradients
from session.compiler.layout import Target
from session.compiler.lower import Request, Step, lower
from session.compiler.memory import plan_memory
from session.compiler.parameters import ParameterTable
from session.compiler.program import Phase, Place, Program, Space
from session.compiler.prune import prune
from session.compiler.subexpressions import merge_common_subexpressions
from session.graph.op import Constant, Given, Term
from session.graph.ops.arithmetic import Copy
from session.graph.ops.linear import ConvolveWeightGradient
from session.graph.symbol import Graph


def compile_program(
    graph: Graph, parameters: ParameterTable, request: Request, target: Target
) -> Program:
    step = lower(graph, parameters, request, target.fuses, target.scales_loss)
    step, layouts = arrange(merge_common_subexpressions(step), parameters, target)

    def place(space: Space, name: str) -> Place:
        return Place(space, parameters.slots[name].offset, parameters.slots[name].layout)

    statistics = {term: place("parameters", name) for name, term in step.statistics}
    gradients: dict[Term, Place] = {}
    for name in parameters.trainable:
        if (term := step.gradients.get(name)) is not None:
            if term in gradients or not isinstance(term.op, ConvolveWeightGradient):
                term = _copied(step, term)
                layouts[term] = parameters.slots[name].layout
            gradients[term] = place("gradients", name)
    input_gradients = {n: step.gradients[n] for n in request.input_grads if n in step.gradients}

    results: dict[Phase, list[Term]] = {
        "forward": [*step.outputs, *step.heads],
        "statistics": list(statistics),
        "backward": [*gradients, *input_gradients.values()],
    }
    instructions = prune(results, step.layers, layouts)
    kept = [*step.outputs, *step.heads, *input_gradients.values()]
    if target.fuses:
        instructions = fuse(instructions, layouts, [*kept, *gradients], target.fuses_into_kernels)
        instructions = join_gradients(instructions, target.joins_gradients)

    read = dict.fromkeys([*(term for each in instructions for term in each.reads()), *kept])

    def given(source: str) -> dict[str, Term]:
        return {t.op.name: t for t in read if isinstance(t.op, Given) and t.op.source == source}

    stored = {term: place("parameters", name) for name, term in given("parameter").items()}
    instructions, places, arena_size = plan_memory(
        instructions, stored | statistics | gradients, kept, layouts, target
    )
    return Program(
        instructions=tuple(instructions),
        places=places,
        arena_size=arena_size,
        inputs=given("input"),
        constants={term: term.op.values for term in read if isinstance(term.op, Constant)},
        noise_key=next(iter(given("noise").values()), None),
        loss_scale=next(iter(given("loss_scale").values()), None),
        output_gradients=given("output_grad"),
        outputs=tuple(step.outputs),
        input_gradients=input_gradients,
    )


def _copied(step: Step, term: Term) -> Term:
    """A copy that runs straight after `term`, and can be placed where `term` itself cannot."""
    copy = Term(Copy(), (term,), term.shape, term.order + 0.5)
    step.layers[copy] = step.layers[term]
    return copy
