import math
import tomllib

import numpy as np
import pytest
import tomli_w
from pydantic import TypeAdapter, ValidationError

from session import Config, ModelInfo, data, init, metrics, optim, schedules
from session.errors import ConfigError

INITIALIZERS = [
    init.Zeros(),
    init.Ones(),
    init.Constant(0.5),
    init.Uniform(0.1),
    init.Normal(0.2),
    init.Xavier(2.34, fan="in"),
    init.He("out", distribution="uniform"),
]
SCHEDULES = [
    schedules.Factor(0.1, step=3, factor=0.5),
    schedules.MultiFactor(0.1, steps=[1, 2], factor=0.5),
    schedules.Poly(0.1, total_steps=9),
    schedules.Cosine(0.1, total_steps=9, final=0.01),
    schedules.OneCycle(0.1, total_steps=9),
    schedules.Warmup(schedules.Cosine(0.1, total_steps=9), steps=2),
    schedules.Warmup(0.1, steps=2),
]
OPTIMIZERS = [
    *(optim.SGD(schedule) for schedule in SCHEDULES),
    optim.SGD(1, momentum=0.9, nesterov=True, groups={"*.bias": optim.Group(weight_decay=0)}),
    optim.Adam(clip_value=1),
    optim.AdamW(0.01, clip_norm=5, groups={"z.*": optim.Group(10), "a.*": optim.Group(0.1)}),
]
METRICS = [
    metrics.Accuracy("top1", output="fc", label="z"),
    metrics.TopK(3),
    metrics.Norm(1, output=1),
    metrics.Loss(output="1"),
    metrics.CrossEntropy() + metrics.F1() + metrics.Confusion() + metrics.MSE() + metrics.TopK(2),
]
OTHERS = [
    Config(
        data={"x": (2, 3)},
        labels=["y"],
        initializers={f"layer{i}.*": value for i, value in enumerate(INITIALIZERS)},
        fixed_params=["a.*"],
        context=["cpu:0", "cpu:1"],
    ),
    ModelInfo(
        "net", input_shape=(3, 8, 8), preprocessing=data.Preprocessing((8, 8)), classes=["a"]
    ),
]


@pytest.mark.parametrize("value", [*INITIALIZERS, *SCHEDULES, *OPTIMIZERS, *METRICS, *OTHERS])
def test_a_value_survives_json_and_toml(value):
    assert type(value).model_validate_json(value.model_dump_json()) == value
    text = tomli_w.dumps(value.model_dump(mode="json", exclude_none=True))
    assert type(value).model_validate(tomllib.loads(text)) == value


@pytest.mark.parametrize(
    ("family", "values"),
    [
        (init.Initializer, INITIALIZERS),
        (schedules.Schedule, [*SCHEDULES, 0.5]),
        (optim.Optimizer, OPTIMIZERS),
        (metrics.Metric, METRICS),
    ],
)
def test_a_value_is_read_without_knowing_its_class(family, values):
    adapter = TypeAdapter(family)
    assert [adapter.validate_json(adapter.dump_json(value)) for value in values] == values


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD(-0.1), "greater than or equal to 0"),
        (lambda: optim.SGD(math.nan), "finite number"),
        (lambda: optim.SGD("fast"), "a number, a schedule or a function"),
        (lambda: optim.SGD(schedules.Cosine), "a number, a schedule or a function"),
        (lambda: optim.SGD(0.1, momentum=1), "less than 1"),
        (lambda: optim.SGD(0.1, nesterov=True), "nesterov needs a momentum"),
        (lambda: optim.SGD(0.1, wd=1e-4), "Extra inputs are not permitted"),
        (lambda: metrics.TopK(0), "greater than 0"),
        (lambda: metrics.Accuracy() + metrics.F1() + metrics.Accuracy(), "named 'acc'"),
        (lambda: Config(data={"x": (0, 3)}), "greater than 0"),
        (lambda: Config(data={"x": (2, 3), "z": (4, 3)}), "one batch size"),
        (lambda: Config(data={"x": (2, 3)}, labels=["x"]), "'x' is named twice"),
        (lambda: Config(data={"x": (2, 3)}, input_grads=["z"]), "'z' is not in data"),
        (lambda: Config(data={"x": (2, 3)}, context="cuda"), "'cuda' is not 'auto', 'cpu'"),
        (lambda: Config(data={"x": (2, 3)}, dtype="float64"), "needs backend='reference'"),
        (lambda: Config(data={"x": (2, 3)}, initializers={"w": 0.5}), "init.Constant"),
        (lambda: Config(data={"x": (2, 3)}, default_initializer=init.He), "init.Constant"),
    ],
)
def test_a_wrong_setting_is_refused(make, message):
    with pytest.raises(ValidationError, match=message):
        make()


@pytest.mark.parametrize(
    ("initializer", "std", "bound"),
    [
        (init.Normal(0.2), 0.2, None),
        (init.Uniform(0.3), 0.3 / math.sqrt(3), 0.3),
        (init.He(), math.sqrt(2 / 288), None),
        (init.He("out", distribution="uniform"), math.sqrt(2 / 576), math.sqrt(6 / 576)),
        (init.Xavier(), math.sqrt(2 / (288 + 576)), math.sqrt(6 / (288 + 576))),
        (init.Xavier(2, distribution="normal", fan="in"), math.sqrt(2 / 288), None),
    ],
)
def test_an_initializer_has_the_spread_of_its_paper(initializer, std, bound):
    weight = initializer("w", (64, 32, 3, 3), np.random.default_rng(0))
    assert weight.std() == pytest.approx(std, rel=0.02)
    assert abs(weight.mean()) < 0.03 * std
    if bound:
        assert np.abs(weight).max() == pytest.approx(bound, rel=0.01)


def test_a_fan_needs_two_axes():
    with pytest.raises(ConfigError, match=r"fc.bias: Xavier and He need .* shape is \(4,\)"):
        init.Xavier()("fc.bias", (4,), np.random.default_rng(0))
