"""Times training and inference beside each peer that is installed.

python -m experiments.benchmark
python -m experiments.benchmark cliffs --mode training --peers pytorch
python -m experiments.benchmark resnet18:7:100 --profile

Every measurement is a process of its own, with the same weights, batch and number of threads.
The programs take turns, round after round. The exit status is 1 if one of them fails, or if a
peer's outputs are not ours; a peer that is not installed is only reported.
"""

from experiments.benchmark.settings import Benchmark
from experiments.cli.command import command

main = command("benchmark", __doc__, Benchmark, "experiments.benchmark.running:benchmark")

if __name__ == "__main__":
    raise SystemExit(main())
