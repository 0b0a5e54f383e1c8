"""One run of the benchmark, from its settings through the programs' turns to its tables."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from experiments.benchmark.bench import Bench, WorkerFailed
from experiments.benchmark.profiles import Profile
from experiments.benchmark.programs import OURS, Program, find_peers
from experiments.benchmark.report import Report
from experiments.benchmark.results import Measurement, Outcome, Outputs, Turn, figure
from experiments.benchmark.settings import Benchmark
from experiments.benchmark.workloads import Workload, select_workloads
from experiments.runs.folder import check_writable
from experiments.settings.resolving import check_context
from experiments.terminal.screen import Screen
from session.diagnostics.profiling import (
    KernelTime,
    arithmetic_ceiling,
    compile_kernels,
    default_threads,
)
from session.graph.ops.dropout import Dropout
from session.graph.symbol import Graph

_QUIET_CORES = 0.5
_WATCH_SECONDS = 0.25
_TOLERANCE = 1e-3
_NARROW_TOLERANCE = 16e-2
# TF32 keeps 10 bits of each factor, float16 10 of each array too, and bfloat16 7.
_GPU_TOLERANCES = {"float32": 2e-2, "float16": 4e-2, "bfloat16": 16e-2, "auto": 16e-2}
# Rounding flips ReLUs, which an untrained deep network magnifies. A missing update would give 1.
_UPDATE_TOLERANCE = 0.5
_WITHIN_NOISE = 1.25


def benchmark(settings: Benchmark) -> int:
    """Shows and saves the results. The exit status that it gives is 1 after any fault."""
    workloads = select_workloads(settings.workloads, settings.mode)
    peers, absent = ([], []) if settings.profile else find_peers(settings, workloads)
    check_context(settings.context, settings.dtype)
    report = Report(settings, settings.threads or default_threads(), notes=absent)
    for flag, path in (("--json", settings.json_file), ("--markdown", settings.markdown)):
        if path is not None:
            check_writable(flag, path)
    progress = Screen(stderr=True)
    try:
        for workload in workloads:
            note_other_load(report, workload, progress)
            _raise_ceiling(report, progress)
            entrants = [peer for peer in peers if peer.variants(workload)]
            with TemporaryDirectory(prefix="fei-benchmark-") as folder:
                bench = Bench(Path(folder), workload, settings, report.threads)
                if entrants:
                    bench.export_for(entrants)
                if settings.profile:
                    _add_profile(report, bench, progress)
                else:
                    _add_outcome(report, measure(bench, entrants, settings, progress), progress)
            report.save()
    finally:  # After Ctrl-C too, what is finished is worth seeing.
        _show(report, Screen())
    return 1 if report.faults else 0


def note_other_load(report: Report, workload: Workload, progress: Screen) -> None:
    """OpenMP's threads spin at each barrier, so a lost core can cost a peer a hundredfold."""
    cores = sum(psutil.cpu_percent(_WATCH_SECONDS, percpu=True)) / 100
    if cores > _QUIET_CORES:
        report.notes.append(
            f"Other work kept {cores:.1f} cores busy before {workload} {workload.mode}. That can "
            "slow the programs very unequally; repeat it on a quiet machine."
        )
        progress.warn(report.notes[-1])


def _raise_ceiling(report: Report, progress: Screen) -> None:
    """Other load can only lower a reading, so the highest counts."""
    if not report.settings.is_on_gpu:
        with progress.relaying_logs(), progress.busy("Measuring the arithmetic ceiling"):
            compile_kernels()  # which keeps compiling out of our turns
            report.ceiling = max(report.ceiling or 0.0, arithmetic_ceiling(report.threads))


def _add_outcome(report: Report, outcome: Outcome, progress: Screen) -> None:
    workload = outcome.workload
    report.outcomes.append(outcome)
    report.notes += outcome.notes
    report.faults += outcome.faults
    speeds = [f"{title} {figure(outcome.images_per_second(title))}" for title in outcome.measured]
    speeds += [f"{title} failed" for title in sorted(outcome.failed)]
    progress.say(workload.mode.capitalize(), f"{workload}, images a second: {', '.join(speeds)}")


def measure(bench: Bench, peers: Sequence[Program], settings: Benchmark, screen: Screen) -> Outcome:
    """The first round tries each variant of a program, and the others those that could win."""
    workload = bench.workload
    outcome = Outcome(workload)
    contenders = {
        program: [Measurement(variant) for variant in program.variants(workload)]
        for program in (OURS, *peers)
    }
    for number in range(1, settings.rounds + 1):
        for program, variants in contenders.items():
            with screen.busy(f"{workload} {workload.mode}, round {number}: {program.title}"):
                finished = [each for each in variants if _take_turn(bench, program, each, outcome)]
            limit = _WITHIN_NOISE * min((each.step_seconds for each in finished), default=0)
            contenders[program] = [each for each in finished if each.step_seconds <= limit]
    for program, variants in contenders.items():
        if variants:
            outcome.measured[program.title] = min(variants, key=lambda each: each.step_seconds)
        else:
            outcome.failed.add(program.title)
    tolerance = _GPU_TOLERANCES[settings.dtype] if settings.is_on_gpu else _TOLERANCE
    is_narrow = settings.is_narrow or settings.dtype == "bfloat16"
    compare_outputs(outcome, _NARROW_TOLERANCE if is_narrow else tolerance)
    return outcome


def _take_turn(bench: Bench, program: Program, measurement: Measurement, outcome: Outcome) -> bool:
    """Whether the turn gave a result, which then joins `measurement`."""
    workload, variant = bench.workload, measurement.variant
    try:
        result = bench.run(program, variant)
    except WorkerFailed as failure:
        who = program.title + (f" ({variant})" if len(program.variants(workload)) > 1 else "")
        outcome.faults.append(f"{who} failed at {workload} {workload.mode}. {failure}")
        return False
    if program is OURS:
        outcome.flops, outcome.planned_bytes = result["flops"], result["planned_bytes"]
    turn = Turn(result["step_seconds"], result["first_step_seconds"], result["peak_bytes"])
    measurement.turns.append(turn)
    measurement.version, measurement.outputs = result["version"], np.array(result["outputs"])
    return True


def compare_outputs(outcome: Outcome, tolerance: float) -> None:
    """Records each peer's distance from our outputs, and a fault where it is too large."""
    workload = outcome.workload
    peers = {title: each for title, each in outcome.measured.items() if title != OURS.title}
    if not peers or OURS.title not in outcome.measured:
        return
    if workload.training and any(isinstance(n.op, Dropout) for n in Graph.of(workload.net()).nodes):
        outcome.notes.append(f"Outputs are not compared in training {workload}: it has dropout.")
        return
    before, after = outcome.measured[OURS.title].outputs
    for title, peer in peers.items():
        peer_before, peer_after = peer.outputs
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


def _add_profile(report: Report, bench: Bench, progress: Screen) -> None:
    name = f"{bench.workload} {bench.workload.mode}"
    try:
        with progress.busy(f"Profiling {name}"):
            result = bench.run(OURS, "profile")
    except WorkerFailed as failure:
        report.faults.append(f"The profile of {name} failed. {failure}")
        return
    kernels = [KernelTime(**fields) for fields in result["kernels"]]
    step, update = statistics.median(result["step_seconds"]), result.get("update_seconds")
    report.profiles.append(Profile(bench.workload, step, kernels, update))


def _show(report: Report, screen: Screen) -> None:
    for label, text in report.facts().items():
        screen.say(label, text)
    for table in report.tables():
        screen.console.print(f"\n{table.title}", style="bold")
        screen.table(table.headings, table.rows, right=table.number_columns)
    if report.notes or report.faults:
        screen.console.print()
    screen.note(*report.notes)
    screen.warn(*report.faults)
