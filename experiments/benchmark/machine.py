"""The processor's name, and how much of it other processes are using."""

import platform
import re
import time
from pathlib import Path

_WATCH_SECONDS = 0.25


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def cores_in_use() -> float | None:
    """The cores' worth of work that goes on while this process sleeps. Only Linux tells."""
    counters = Path("/proc/stat")
    if not counters.exists():
        return None
    before = counters.read_text()
    time.sleep(_WATCH_SECONDS)
    return busy_between(before, counters.read_text())


def busy_between(before: str, after: str) -> float | None:
    """The mean number of busy cores between two readings of /proc/stat."""
    earlier, later = (map(int, text.split()[1:9]) for text in (before, after))
    ticks = [end - start for start, end in zip(earlier, later, strict=True)]
    if not (total := sum(ticks)):
        return None
    idle, waiting = ticks[3:5]
    return len(re.findall(r"^cpu\d", after, re.MULTILINE)) * (total - idle - waiting) / total
