"""The programs' turns at one workload, and the check that they compute the same."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from experiments.benchmark.bench import Bench, WorkerFailed
from experiments.benchmark.programs import OURS, Program
from experiments.benchmark.results import Measurement, Outcome, Turn
from experiments.benchmark.settings import Benchmark
from experiments.terminal.screen import Screen
from session.graph.ops.dropout import Dropout
from session.graph.symbol import Graph

#: The outputs of a program's first two steps.
Outputs = NDArray[np.float64]

_TOLERANCE = 1e-3
_GPU_TOLERANCES = {"float32": 2e-2, "bfloat16": 16e-2}  # TF32 keeps 10 bits, and bfloat16 7
# Rounding flips ReLUs, which an untrained deep network magnifies. A missing update would give 1.
_UPDATE_TOLERANCE = 0.5
_WITHIN_NOISE = 1.25


def measure(bench: Bench, peers: Sequence[Program], settings: Benchmark, screen: Screen) -> Outcome:
    """The first round tries each variant of a program, and the others those that could win."""
    workload = bench.workload
    outcome, outputs = Outcome(workload), {}
    contenders: dict[str, dict[str, Measurement]] = {}
    for number in range(1, settings.rounds + 1):
        for program in (OURS, *peers):
            title = program.title
            if title in outcome.failed:
                continue
            earlier = contenders.get(title, {})
            with screen.busy(f"{workload} {workload.mode}, round {number}: {title}"):
                variants = earlier or program.variants(workload)
                tried = [_take_turn(bench, program, variant, outcome) for variant in variants]
            if not (finished := [turn for turn in tried if turn]):
                outcome.failed.add(title)
                outcome.measured.pop(title, None)
                continue
            for measurement, _ in finished if earlier else ():
                measurement.turns[:0] = earlier[measurement.variant].turns
            fastest, outputs[title] = min(finished, key=lambda turn: turn[0].step_seconds)
            outcome.measured[title] = fastest
            contenders[title] = {
                each.variant: each
                for each, _ in finished
                if each.step_seconds <= _WITHIN_NOISE * fastest.step_seconds
            }
    tolerance = _GPU_TOLERANCES[settings.dtype] if settings.is_on_gpu else _TOLERANCE
    compare_outputs(outcome, outputs, tolerance)
    return outcome


def _take_turn(
    bench: Bench, program: Program, variant: str, outcome: Outcome
) -> tuple[Measurement, Outputs] | None:
    workload = bench.workload
    try:
        result = bench.run(program, variant)
    except WorkerFailed as failure:
        which = f" ({variant})" if len(program.variants(workload)) > 1 else ""
        outcome.faults.append(
            f"{program.title}{which} failed at {workload} {workload.mode}. {failure}"
        )
        return None
    if program is OURS:
        outcome.flops, outcome.planned_bytes = result["flops"], result["planned_bytes"]
    turn = Turn(result["step_seconds"], result["first_step_seconds"], result["peak_bytes"])
    return Measurement(variant, result["version"], [turn]), np.array(result["outputs"])


def compare_outputs(outcome: Outcome, outputs: dict[str, Outputs], tolerance: float) -> None:
    """Records each peer's distance from our outputs, and a fault where it is too large."""
    workload = outcome.workload
    peers = {title: each for title, each in outcome.measured.items() if title != OURS.title}
    if not peers or OURS.title not in outputs:
        return
    if workload.training and any(isinstance(n.op, Dropout) for n in Graph.of(workload.net()).nodes):
        outcome.notes.append(f"Outputs are not compared in training {workload}: it has dropout.")
        return
    before, after = outputs[OURS.title]
    for title, peer in peers.items():
        peer_before, peer_after = outputs[title]
        peer.output_error = _distance(peer_before, before)
        if workload.training:
            peer.update_error = _distance(peer_after - peer_before, after - before)
        for what, error, limit in (
            ("outputs differ", peer.output_error, tolerance),
            ("first update differs", peer.update_error or 0.0, _UPDATE_TOLERANCE),
        ):
            if not error <= limit:  # NaN too
                outcome.faults.append(
                    f"{title}'s {what} from ours by {error:.2g} at {workload} {workload.mode}, "
                    f"where {limit:g} is allowed. Do not rely on that comparison."
                )
                break


def _distance(values: Outputs, reference: Outputs) -> float:
    return float(np.linalg.norm(values - reference) / max(float(np.linalg.norm(reference)), 1e-30))
