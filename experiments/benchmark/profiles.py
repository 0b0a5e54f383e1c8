"""Where the time of one step goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from experiments.benchmark.results import Table, figure
from experiments.benchmark.workloads import Workload
from experiments.terminal.text import by
from session.diagnostics.profiling import KernelTime

_SLOWEST = 20
_COLUMNS = ("ms", "Share", "GFLOP/s", "GB/s")


@dataclass(frozen=True)
class Profile:
    workload: Workload
    step_seconds: float
    kernels: Sequence[KernelTime]
    update_seconds: float | None

    def tables(self) -> Iterator[Table]:
        name = f"{self.workload} {self.workload.mode}"
        kinds: dict[tuple[str, str], list[KernelTime]] = {}
        for call in self.kernels:
            if call.phase != "statistics":  # These change parameters, so they are not run alone.
                kinds.setdefault((_kernel_name(call), call.phase), []).append(call)
        rows = [
            [*kind, str(len(calls)), *self._cells(calls)]
            for kind, calls in sorted(kinds.items(), key=lambda item: -_seconds(item[1]))
        ]
        rows.append(["All kernels", "", str(sum(map(len, kinds.values()))), *self._cells()])
        for what, seconds in (("Update", self.update_seconds), ("Whole step", self.step_seconds)):
            if seconds is not None:
                rows.append([what, "", "", f"{seconds * 1e3:,.2f}", "", "", ""])
        yield Table(f"{name}: by kernel", ["Kernel", "Phase", "Calls", *_COLUMNS], rows, 2)

        rows = [
            [call.layer, by(call.shape[1:]), _kernel_name(call), call.phase, *self._cells([call])]
            for call in sorted(self.kernels, key=lambda call: -call.seconds)[:_SLOWEST]
        ]
        headings = ["Layer", "Output", "Kernel", "Phase", *_COLUMNS]
        yield Table(f"{name}: the slowest calls", headings, rows, 4)

    def _cells(self, calls: Sequence[KernelTime] | None = None) -> list[str]:
        calls = calls or self.kernels
        seconds = _seconds(calls)
        amounts = sum(call.flops for call in calls), sum(call.bytes_moved for call in calls)
        rates = (figure(each / seconds / 1e9) if each and seconds else "-" for each in amounts)
        return [f"{seconds * 1e3:,.2f}", f"{seconds / _seconds(self.kernels):.1%}", *rates]


def _seconds(calls: Sequence[KernelTime]) -> float:
    return sum(call.seconds for call in calls)


def _kernel_name(call: KernelTime) -> str:
    return f"{call.kernel} (reference)" if call.reference else call.kernel
