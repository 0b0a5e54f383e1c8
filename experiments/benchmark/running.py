"""One run of the benchmark, from its settings to its tables."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from experiments.benchmark.bench import Bench, WorkerFailed
from experiments.benchmark.measuring import measure
from experiments.benchmark.profiles import Profile
from experiments.benchmark.programs import Program, find_peers
from experiments.benchmark.report import Report
from experiments.benchmark.results import figure
from experiments.benchmark.settings import Benchmark
from experiments.benchmark.workloads import Workload, select_workloads
from experiments.runs.folder import check_writable
from experiments.settings.resolving import check_context
from experiments.terminal.screen import Screen
from session.diagnostics.profiling import arithmetic_ceiling, default_threads

_QUIET_CORES = 0.5
_WATCH_SECONDS = 0.25


def benchmark(settings: Benchmark) -> list[str]:
    """Shows and saves the results, and gives the faults that it met."""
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
            with TemporaryDirectory(prefix="fei-benchmark-") as folder:
                bench = Bench(Path(folder), workload, settings, report.threads)
                if settings.profile:
                    _add_profile(report, bench, progress)
                else:
                    _add_outcome(report, bench, peers, progress)
            report.save()
    finally:  # After Ctrl-C too, what is finished is worth seeing.
        _show(report, Screen())
    return report.faults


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
    """Other load can only lower a reading, so the highest counts.

    The first reading also fills the cache of kernels, which keeps compiling out of our turns.
    """
    if not report.settings.is_on_gpu:
        with progress.relaying_logs(), progress.busy("Measuring the arithmetic ceiling"):
            report.ceiling = max(report.ceiling or 0.0, arithmetic_ceiling(report.threads))


def _add_outcome(report: Report, bench: Bench, peers: Sequence[Program], progress: Screen) -> None:
    workload = bench.workload
    entrants = [peer for peer in peers if peer.variants(workload)]
    bench.export_for(entrants)
    outcome = measure(bench, entrants, report.settings, progress)
    report.outcomes.append(outcome)
    report.notes += outcome.notes
    report.faults += outcome.faults
    speeds = [f"{title} {figure(outcome.images_per_second(title))}" for title in outcome.measured]
    speeds += [f"{title} failed" for title in sorted(outcome.failed)]
    progress.say(workload.mode.capitalize(), f"{workload}, images a second: {', '.join(speeds)}")


def _add_profile(report: Report, bench: Bench, progress: Screen) -> None:
    name = f"{bench.workload} {bench.workload.mode}"
    try:
        with progress.busy(f"Profiling {name}"):
            report.profiles.append(Profile.measure(bench))
    except WorkerFailed as failure:
        report.faults.append(f"The profile of {name} failed. {failure}")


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
