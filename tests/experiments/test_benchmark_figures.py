"""The choice of workloads and turns, and the arithmetic of the tables, on invented timings."""

import ast
from pathlib import Path

import numpy as np
import pytest

from experiments.benchmark import workers
from experiments.benchmark.bench import WorkerFailed
from experiments.benchmark.programs import PEERS
from experiments.benchmark.report import Report
from experiments.benchmark.results import Measurement, Outcome, Turn, comparison_tables
from experiments.benchmark.running import measure, note_other_load
from experiments.benchmark.settings import Benchmark
from experiments.benchmark.workloads import Workload, select_workloads
from experiments.terminal.screen import Screen

OUTPUTS = [[[0.6, 0.4]], [[0.7, 0.3]]]


class ScriptedBench:
    """Answers for each variant with its seconds and outputs, or its failure; a list, in turn."""

    def __init__(self, network="lenet", **script):
        self.workload = Workload(network, 1, 28, training=True)
        self.script, self.asked = {"default": (1.0, OUTPUTS), **script}, []

    def run(self, program, variant):
        self.asked.append(variant)
        if isinstance(answer := self.script[variant], list):
            answer = answer.pop(0)
        if isinstance(answer, Exception):
            raise answer
        figures = dict.fromkeys(("first_step_seconds", "peak_bytes", "flops", "planned_bytes"), 1)
        return figures | {"step_seconds": [answer[0]] * 3, "outputs": answer[1], "version": "1"}

    def against(self, peer, rounds=1):
        return measure(self, [PEERS[peer]], Benchmark(rounds=rounds), Screen())


def test_workloads_are_chosen_by_set_by_name_or_in_full():
    def chosen(words, mode):
        return " ".join(map(str, select_workloads(words.split(), mode)))

    assert chosen("", "training") == (
        "lenet:128:28 resnet20:128:32 resnext164:128:32 resnet50_v2:128:32 resnet18:32:224 "
        "resnet50:16:224"
    )
    assert "convnet:128:28 resnet18:32:100 resnet20:7:32" in chosen("cliffs", "training")
    assert chosen("resnet18 resnet18", "both") == "resnet18:32:224 resnet18:1:224 resnet18:32:224"
    assert chosen("ResNet:3:40", "inference") == "resnet50_v2:3:40"


def test_programs_take_turns_and_a_peer_goes_on_in_its_fastest_variant():
    bench = ScriptedBench(channels_last=(3.0, OUTPUTS), nchw=(2.0, OUTPUTS))
    outcome = bench.against("pytorch", rounds=2)
    assert bench.asked == ["default", "channels_last", "nchw", "default", "nchw"]
    assert len(outcome.measured["PyTorch"].turns) == 2
    assert (outcome.lead_over("PyTorch"), outcome.faults) == (2.0, [])


def test_a_variant_that_loses_one_turn_narrowly_can_still_win():
    turns = [(seconds, OUTPUTS) for seconds in (2.2, 1.5, 1.5)]
    outcome = ScriptedBench(channels_last=turns, nchw=(2.0, OUTPUTS)).against("pytorch", rounds=3)
    peer = outcome.measured["PyTorch"]
    assert (peer.variant, len(peer.turns), peer.step_seconds) == ("channels_last", 3, 1.5)


def test_a_turn_counts_once_however_many_steps_it_fits():
    turns = [Turn(steps, 0, None) for steps in ([1.0] * 9, [2.0] * 3, [3.0] * 3)]
    assert Measurement("", "", turns).step_seconds == 2.0


def test_a_variant_that_fails_is_reported_though_another_works():
    bench = ScriptedBench(channels_last=WorkerFailed("No."), nchw=(2.0, OUTPUTS))
    outcome = bench.against("pytorch")
    assert outcome.faults == ["PyTorch (channels_last) failed at lenet:1:28 training. No."]
    assert outcome.measured["PyTorch"].variant == "nchw"


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([[[0.61, 0.39]], [[0.71, 0.29]]], "outputs differ from ours by 0.02"),
        ([[[np.nan, 0.4]], [[0.7, 0.3]]], "outputs differ from ours by nan"),
        ([OUTPUTS[0], OUTPUTS[0]], "first update differs from ours by 1 "),
    ],
)
def test_a_peer_that_computes_something_else_is_a_fault(outputs, message):
    (fault,) = ScriptedBench(compile=(1.0, outputs)).against("compile").faults
    assert f"torch.compile's {message}" in fault


def test_outputs_after_dropout_are_said_not_to_be_compared():
    outcome = ScriptedBench("convnet", compile=(1.0, OUTPUTS[::-1])).against("compile")
    assert outcome.faults == []
    assert outcome.notes == ["Outputs are not compared in training convnet:1:28: it has dropout."]


def test_tables_give_medians_spreads_ratios_and_their_geometric_mean():
    def outcome(batch, peer_seconds):
        turns = [Turn([0.4, 0.6], 1.0, 200_000_000), Turn([0.1, 0.5, 9.0], 3.0, 300_000_000)]
        measured = {"fei-session": Measurement("", "", turns)}
        if peer_seconds:
            measured["MXNet"] = Measurement("", "", [Turn([peer_seconds] * 3, 5.0, None)])
        failed = set() if peer_seconds else {"MXNet"}
        return Outcome(Workload("lenet", batch, 28, True), 20 * 10**9, 10**8, measured, failed)

    outcomes = [outcome(100, 1.0), outcome(10, 4.0), outcome(1, None)]
    speed, leads, memory, start = comparison_tables(outcomes, ceiling=100e9)
    assert speed.rows[0] == ["lenet:100:28", "200 ±20%", "100 ±0%"]
    assert speed.rows[2] == ["lenet:1:28", "2.00 ±20%", "failed"]
    assert [row[1] for row in leads.rows] == ["2.00x", "8.00x", "-", "4.00x (2 of 3)"]
    assert leads.rows[0][2] == "40%"
    assert memory.rows[0][1:] == ["100", "300", "-"]
    assert start.rows[0][1:] == ["2.0", "5.0"]


@pytest.mark.parametrize(("percents", "notes"), [([100, 50], 1), ([30, 10], 0)])
def test_other_load_is_counted_in_cores(percents, notes, monkeypatch):
    monkeypatch.setattr("psutil.cpu_percent", lambda interval, percpu: percents)
    report = Report(Benchmark(), threads=1)
    note_other_load(report, Workload("lenet", 1, 28, training=True), Screen())
    assert ["kept 1.5 cores busy" in note for note in report.notes] == [True] * notes


def test_the_peers_workers_need_neither_this_project_nor_a_new_python():
    for path in Path(workers.__file__).parent.glob("*.py"):
        if path.name != "ours.py":
            nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
            names = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
            names += [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
            assert not {name.split(".")[0] for name in names} & {"session", "zoo", "experiments"}
