"""Times training and inference beside each peer that is installed.

python -m experiments.benchmark
python -m experiments.benchmark cliffs --mode training --peers pytorch
python -m experiments.benchmark resnet18:7:100 --profile

Every measurement is a process of its own, with the same weights, batch and number of threads.
The programs take turns, round after round. The exit status is 1 if one of them fails, or if a
peer's outputs are not ours; a peer that is not installed is only reported.
"""

from collections.abc import Sequence

from experiments.benchmark.settings import Benchmark
from experiments.cli.command import exit_status
from experiments.settings.flags import read_flags, validated


def main(argv: Sequence[str] | None = None) -> int:
    given = read_flags(Benchmark, "benchmark", __doc__, argv)
    from experiments.benchmark.running import benchmark  # slow to import, so after --help

    faults: list[str] = []
    status = exit_status(lambda: faults.extend(benchmark(validated(Benchmark, given))))
    return status or int(bool(faults))


if __name__ == "__main__":
    raise SystemExit(main())
