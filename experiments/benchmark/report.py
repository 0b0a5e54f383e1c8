"""Everything that a run has found so far, as lines, Markdown and JSON."""

import json
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from experiments.benchmark.profiles import Profile
from experiments.benchmark.programs import OURS
from experiments.benchmark.results import Outcome, Table, comparison_tables, grouped, mean_lead
from experiments.benchmark.settings import Benchmark
from experiments.terminal.text import counted
from session import Config
from session.formats.atomic import atomic_write
from session.runtime.frozen_dtype import resolve_frozen_dtype


@dataclass
class Report:
    """`ceiling` is in FLOP/s. A fault is a failure or a wrong result; a note is neither."""

    settings: Benchmark
    threads: int
    ceiling: float | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def facts(self) -> dict[str, str]:
        """What a reader needs to know of the run, by label."""
        settings = self.settings
        machine = [_processor(), counted(self.threads, "thread"), f"context {settings.context}"]
        if settings.is_on_gpu or settings.dtype != "float32":
            machine.append(f"{settings.dtype}{', captured' if settings.cuda_graph else ''}")
        if settings.is_narrow:
            machine.append(f"ours in {self._frozen_dtype()}")
        if self.ceiling:
            machine.append(f"arithmetic ceiling {self.ceiling / 1e9:.0f} GFLOP/s")
        facts = {"Machine": ", ".join(machine)}
        versions = {
            f"{title} {measurement.version}": None
            for outcome in self.outcomes
            for title, measurement in outcome.measured.items()
        }
        if versions:
            facts["Versions"] = ", ".join(versions)
            facts["Method"] = (
                f"The median over {counted(settings.rounds, 'round')} of each one's median step, "
                "± half the steps' interquartile range. A workload is NETWORK:BATCH:SIZE. "
                "Arithmetic is counted as written, so kernels that save some can pass the ceiling."
            )
        return facts

    def tables(self) -> Iterator[Table]:
        yield from comparison_tables(self.outcomes, self.ceiling)
        for profile in self.profiles:
            yield from profile.tables()

    def save(self) -> None:
        """Writes the files that the flags ask for."""
        texts = {self.settings.json_file: self._json, self.settings.markdown: self._markdown}
        for path, text in texts.items():
            if path is not None:
                with atomic_write(path) as stream:
                    stream.write(f"{text()}\n".encode(errors="backslashreplace"))

    def _frozen_dtype(self) -> str:
        if not self.settings.is_narrow:
            return "float32"
        return resolve_frozen_dtype(Config(context="cpu", frozen_dtype=self.settings.frozen_dtype))

    def _markdown(self) -> str:
        facts = "\n".join(f"- {label}: {text}" for label, text in self.facts().items())
        tables = (table.markdown() for table in self.tables())
        return "\n\n".join([facts, *tables, *self.notes, *self.faults])

    def _json(self) -> str:
        document = {
            "processor": _processor(),
            "context": self.settings.context,
            "dtype": self.settings.dtype,
            "frozen_dtype": self._frozen_dtype(),
            "cuda_graph": self.settings.cuda_graph,
            "threads": self.threads,
            "ceiling_flops_per_second": self.ceiling,
            "workloads": [self._figures(outcome) for outcome in self.outcomes],
            "mean_leads": {
                name: {
                    title: mean_lead(group, title)[0]
                    for outcome in group
                    for title in outcome.measured
                    if title != OURS.title
                }
                for name, group in grouped(self.outcomes).items()
            },
            "profiles": self.profiles,
            "notes": self.notes,
            "faults": self.faults,
        }
        # JSON has no NaN, so pydantic turns it into null.
        return json.dumps(TypeAdapter(Any).dump_python(document, mode="json"), indent=1)

    def _figures(self, outcome: Outcome) -> dict[str, Any]:
        programs = {
            title: {
                "version": measurement.version,
                "variant": measurement.variant,
                "images_per_second": outcome.images_per_second(title),
                "spread": measurement.spread,
                "our_lead": outcome.lead_over(title),
                "share_of_ceiling": outcome.share_of(self.ceiling, title),
                "peak_bytes": measurement.peak_bytes,
                "first_step_seconds": measurement.first_step_seconds,
                "output_error": measurement.output_error,
                "update_error": measurement.update_error,
                "turns": measurement.turns,
            }
            for title, measurement in outcome.measured.items()
        }
        return asdict(outcome.workload) | {
            "flops": outcome.flops,
            "planned_bytes": outcome.planned_bytes,
            "programs": programs,
            "failed": sorted(outcome.failed),
        }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return named[1] if named else platform.processor() or platform.machine()
