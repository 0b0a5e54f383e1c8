"""Setting a session up, running it forward, and what it refuses."""

import subprocess
import sys

import numpy as np
import pytest

from session import Config, Session, evaluate, init, layers, metrics, optim
from session.errors import ConfigError, DataError, GraphError, WeightsError
from tests.library import nets


def test_parameters_start_from_the_usual_values():
    params = nets.conv_session(default_initializer=init.Constant(0.5)).get_params()
    assert {name: set(value.ravel().tolist()) for name, value in params.items()} == {
        "body.conv.weight": {0.5},
        "body.norm.gamma": {1},
        "body.norm.beta": {0},
        "body.norm.running_mean": {0},
        "body.norm.running_var": {1},
        "output.weight": {0.5},
        "output.bias": {0},
    }


def test_an_exact_name_wins_and_then_the_first_glob():
    rules = ["body.*", "*.weight", "body.norm.beta", "body.norm.running_mean"]
    initializers = {rule: init.Constant(value) for value, rule in enumerate(rules, 2)}
    params = nets.conv_session(initializers=initializers).get_params()
    assert {name: value.flat[0] for name, value in params.items()} == {
        "body.conv.weight": 2,
        "body.norm.gamma": 2,
        "body.norm.beta": 4,
        "body.norm.running_mean": 5,
        "body.norm.running_var": 1,
        "output.weight": 3,
        "output.bias": 0,
    }


def test_a_default_function_is_asked_for_all_but_the_statistics():
    session = nets.conv_session(default_initializer=lambda name, shape, rng: np.full(shape, 7))
    others = {name for name, value in session.get_params().items() if value.flat[0] != 7}
    assert others == {"body.norm.running_mean", "body.norm.running_var"}


def test_first_values_depend_on_the_seed_and_the_name_alone():
    def weight(**options):
        return nets.conv_session(**options).get_params()["body.conv.weight"]

    np.testing.assert_array_equal(weight(), weight(classes=9, dropout=0.5, backend="reference"))
    assert not np.array_equal(weight(), weight(seed=1))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"fixed_params": ["body.conv.wieght"]}, "fixed_params: .* mean 'body.conv.weight'"),
        ({"fixed_params": ["features.5.*"]}, "'features.5.\\*' matches none of the 7 parameters"),
        ({"fixed_params": ["body"]}, r"write 'body.\*'"),
        ({"fixed_params": ["*.running_mean"]}, "fix both or neither"),
        ({"initializers": {"outptu.bias": init.Ones()}}, "initializers: .* mean 'output.bias'"),
        ({"initializers": {"*.running_var": init.Ones()}}, "never reaches running statistics"),
        ({"initializers": {"output.bias": lambda *_: np.ones(3)}}, r"has shape \(3,\), but"),
        ({"initializers": {"output.bias": lambda *_: np.full(4, np.nan)}}, "holds NaN"),
        ({"data": {"image": (8, 3, 6, 6)}}, "no input 'image'. Did you mean 'x'"),
        ({"labels": ["label"]}, "has the label 'label'. Did you mean 'y'"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_at_once(config, message):
    with pytest.raises(ConfigError, match=message):
        nets.conv_session(**config)


def test_an_input_left_out_never_becomes_a_parameter():
    net = layers.dense(layers.variable("x") + layers.variable("z"), 2)
    with pytest.raises(ConfigError, match="input 'z' has no shape"):
        Session(net, Config(data={"x": (2, 3)}))


def test_a_session_without_labels_only_infers():
    session = nets.conv_session(labels=[])
    assert session.forward_only(nets.batch())[0].shape == (8, 4)
    with pytest.raises(ConfigError, match=r"Give it labels=\['y'\]"):
        session.fit_and_eval(optim.SGD(0.1), nets.batch())


def test_class_numbers_that_cannot_be_checked_are_refused():
    net = layers.softmax_output(nets.conv_logits(), layers.variable("y") + 100)
    session = Session(net, Config(data={"x": (8, *nets.SAMPLE), "y": (8,)}))
    with pytest.raises(GraphError, match="its label is computed by .* Give it a variable"):
        session.fit_and_eval(optim.SGD(0.1), nets.batch())


def test_a_list_of_one_context_runs():
    session = nets.conv_session(context=["cpu:0"])
    nets.assert_same(session.get_params(), nets.conv_session().get_params())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1, 2, 4, 0, 0, 0, 0]}, "label 'y': sample 3 has the value 4, .* from 0 to 3"),
        ({"y": [0, -1, 2, 3, 0, 0, 0, 0]}, "sample 1 has the value -1, .* from 0 to 3"),
        ({"y": [0, 1, 2.5, 3, 0, 0, 0, 0]}, "sample 2 has the value 2.5, .* whole number"),
        ({"y": [np.nan] * 8}, "sample 0 has the value nan"),
        ({"y": ["cat"] * 8}, "label 'y' must hold real numbers"),
        ({"y": np.zeros(7)}, "as many samples each"),
        ({"y": np.zeros((8, 4))}, r"needs \(N,\). Give each sample's class as one number"),
        ({"y": None}, r"has no 'y'. It has \['x'\]"),
        ({"x": np.zeros((8, 6, 6, 3))}, r"needs \(N, 3, 6, 6\). Put the channels first"),
        ({"x": np.zeros((3, 6, 6))}, "Add a batch axis"),
        ({"x": np.zeros((8, 3, 7, 7))}, r"input 'x' has shape \(8, 3, 7, 7\)"),
        ({"x": np.zeros((0, 3, 6, 6))}, "has no samples"),
        ({"x": np.full((8, 3, 6, 6), 1e300)}, r"value 1e\+300, but it must be a finite float32"),
        ({"x": [[1], [1, 2]]}, "cannot be read as an array"),
    ],
)
def test_a_wrong_batch_is_refused_before_anything_changes(change, message):
    session = nets.conv_session()
    before = session.get_params()
    batch = {name: value for name, value in (nets.batch() | change).items() if value is not None}
    with pytest.raises(DataError, match=message):
        session.fit_and_eval(optim.SGD(0.1), batch)
    nets.assert_same(session.get_params(), before)
    assert session.step == 0


def test_a_tuple_is_no_batch():
    with pytest.raises(DataError, match=r"mapping from the names \['x'\] .* is a tuple"):
        nets.conv_session().forward_only(tuple(nets.batch().values()))


class OnlyArray:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize(
    "form", [OnlyArray, OnlyDlpack, np.ndarray.tolist, np.asfortranarray, np.uint8, np.float64]
)
def test_any_kind_of_array_is_accepted(form):
    session, images = nets.conv_session(), np.abs(nets.batch()["x"] * 3).round()
    (expected,) = session.forward_only({"x": images})
    np.testing.assert_array_equal(session.forward_only({"x": form(images)})[0], expected)


def test_results_and_arguments_are_copies():
    session, bias = nets.conv_session(), np.ones(4, np.float32)
    session.set_params({"output.bias": bias})
    bias[:] = 5
    session.get_params()["output.bias"][:] = 6
    assert session.get_params()["output.bias"].tolist() == [1, 1, 1, 1]
    (first,) = session.forward_only(nets.batch())
    kept = first.copy()
    session.forward_only(nets.batch(seed=1))
    np.testing.assert_array_equal(first, kept)


def test_inner_nodes_are_read_by_name():
    session, batch = nets.conv_session(), nets.batch(3)
    logits, features = session.forward_only(batch, outputs=["output", "features"])
    np.testing.assert_allclose(
        logits, features @ session.get_params()["output.weight"].T, atol=1e-5
    )
    with pytest.raises(GraphError, match="no node 'feature'. Did you mean 'features'"):
        session.forward_only(batch, outputs=["feature"])


@pytest.mark.parametrize("batch_size", [3, 4, 10, 16])
def test_every_sample_counts_once_at_any_batch_size(batch_size):
    session, arrays = nets.conv_session(), nets.batch(10)
    session.fit_and_eval(optim.SGD(0.1), nets.batch(seed=1))
    alone = np.concatenate([session.forward_only({"x": image[None]})[0] for image in arrays["x"]])
    labels = (alone.argmax(axis=1) + (np.arange(10) >= 7)) % 4
    batches = [
        {"x": arrays["x"][i : i + batch_size], "y": labels[i : i + batch_size]}
        for i in range(0, 10, batch_size)
    ]
    before = session.get_params()
    results = evaluate(session, batches, metrics.Accuracy() + metrics.CrossEntropy())
    assert results["acc"] == 0.7
    assert results["ce"] == pytest.approx(-np.log(alone[np.arange(10), labels]).mean(), rel=1e-5)
    together = np.concatenate([session.forward_only(batch)[0] for batch in batches])
    np.testing.assert_allclose(together, alone, atol=1e-6)
    nets.assert_same(session.get_params(), before)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"output.wieght": 0}, "no parameter 'output.wieght'. Did you mean 'output.weight'"),
        ({"output.weight": np.ones(4)}, r"shape \(4,\) where the network needs \(4, 20\)"),
    ],
)
def test_set_params_sets_all_or_nothing(wrong, message):
    session = nets.conv_session()
    before = session.get_params()
    with pytest.raises(WeightsError, match=message):
        session.set_params({"output.bias": np.ones(4), **wrong})
    nets.assert_same(session.get_params(), before)


def test_the_plan_shows_layers_sources_and_what_is_fixed():
    session = nets.conv_session(
        fixed_params=["body.conv.*", "*.gamma"], initializers={"output.weight": init.Normal(0.5)}
    )
    session.set_params({"output.bias": np.ones(4)})
    plan = session.plan()
    parameters = {p.name: (p.shape, p.source, p.fixed) for p in plan.parameters}
    assert parameters["body.conv.weight"] == ((5, 3, 3, 3), "He()", True)
    assert parameters["body.norm.running_var"] == ((5,), "Constant(value=1.0)", False)
    assert parameters["output.weight"] == ((4, 20), "Normal(std=0.5)", False)
    assert parameters["output.bias"] == ((4,), "set_params", False)
    first = plan.layers[0]
    assert (first.name, first.kind, first.shape) == ("body.conv", "conv", (8, 5, 6, 6))
    assert "7 parameters (2 fixed) with 239 values" in str(plan)
    assert 2 * 8 * 5 * 36 * 27 < plan.flops < nets.conv_session().plan().flops
    assert session.plan(optim.Adam()).peak_bytes > plan.peak_bytes > 0


def test_importing_the_library_loads_nothing_heavy():
    heavy = "{'numba', 'cupy', 'PIL', 'requests', 'safetensors', 'onnx', 'rich'}"
    script = f"import sys, session; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
