import json

import pytest
from pydantic import ValidationError

from session import schedules

MXNET = {
    "FactorScheduler": lambda o: schedules.Factor(
        o["base_lr"], step=o["step"], factor=o["factor"], stop=o.get("stop_factor_lr", 1e-8)
    ),
    "MultiFactorScheduler": lambda o: schedules.MultiFactor(
        o["base_lr"], steps=o["step"], factor=o["factor"]
    ),
    "PolyScheduler": lambda o: schedules.Poly(
        o["base_lr"], total_steps=o["max_update"], power=o["pwr"], final=o["final_lr"]
    ),
    "CosineScheduler": lambda o: schedules.Cosine(
        o["base_lr"], total_steps=o["max_update"], final=o.get("final_lr", 0)
    ),
}


def test_schedules_give_mxnets_rates(mxnet_fixtures):
    cases = json.loads((mxnet_fixtures / "schedulers.json").read_text())
    assert len(cases) == 7
    for case in cases:
        options = case["options"]
        schedule = MXNET[case["scheduler"]](options)
        if "warmup_steps" in options:
            begin = options.get("warmup_begin_lr", 0)
            schedule = schedules.Warmup(schedule, steps=options["warmup_steps"], begin=begin)
        assert [schedule(step) for step in range(14)] == pytest.approx(case["rates"]), case


def test_one_cycle_gives_pytorchs_rates():
    # torch.optim.lr_scheduler.OneCycleLR(max_lr=0.1, total_steps=10), with its defaults
    expected = [
        0.004,
        0.052,
        0.1,
        0.0950485,
        0.0811746,
        0.0611262,
        0.0388742,
        0.0188258,
        0.00495194,
        4e-07,
    ]
    schedule = schedules.OneCycle(0.1, total_steps=10)
    assert [schedule(step) for step in range(10)] == pytest.approx(expected, rel=1e-5)
    assert schedule(1000) == schedule(9)


@pytest.mark.parametrize("total_steps", [1, 2, 3])
def test_a_very_short_cycle_starts_at_its_peak(total_steps):
    assert schedules.OneCycle(0.1, total_steps=total_steps)(0) == pytest.approx(0.1)


@pytest.mark.parametrize("inner", [0.4, lambda step: 0.4])
def test_warmup_leads_into_a_number_or_a_function(inner):
    schedule = schedules.Warmup(inner, steps=4)
    assert [schedule(step) for step in range(6)] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.4, 0.4])


def test_steps_out_of_order_are_refused():
    with pytest.raises(ValidationError, match=r"steps must increase, but they are \[5, 3\]"):
        schedules.MultiFactor(0.1, steps=[5, 3], factor=0.1)


def test_a_warmup_as_long_as_the_run_is_refused():
    with pytest.raises(ValidationError, match="warm-up of 10 steps leaves nothing"):
        schedules.Warmup(schedules.Cosine(0.1, total_steps=10), steps=10)
