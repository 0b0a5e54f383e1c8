import numpy as np
import pytest

from session import Config, Session, layers, load_symbol
from tests.mxnet.recorded import BACKENDS, NETS, assert_matches, with_prefix

pytestmark = [pytest.mark.parametrize("backend", BACKENDS)]


def loaded(net, case, backend, labels):
    (name,) = case.graph.inputs
    config = Config(
        data={name: case.arrays["data"].shape},
        labels=labels,
        input_grads=[name],
        context="cpu",
        backend=backend,
    )
    session = Session(net, config)
    report = session.load_state(case.weights)
    assert not report.fresh and not report.unused
    return session, name


@pytest.mark.parametrize("case", NETS, ids=str)
def test_inference_matches_mxnet(case, backend):
    net = load_symbol(case.folder / case.symbol)
    session, name = loaded(net, case, backend, case.graph.labels)
    (output,) = session.forward_only({name: case.arrays["data"]})
    assert_matches(output, case.arrays["output"])


@pytest.mark.parametrize("case", NETS, ids=str)
def test_a_training_pass_matches_mxnet(case, backend):
    net, recorded = load_symbol(case.folder / case.symbol), case.arrays
    (label,) = case.graph.labels or ["label"]
    if not case.graph.labels:  # a Gluon export ends in logits
        net = [net, layers.softmax_output(net, layers.variable(label))]
    session, name = loaded(net, case, backend, [label])

    output, *_ = session.forward_train({name: recorded["data"], label: recorded["label"]})
    data_grad = session.backward()[name]

    assert_matches(output, recorded["train_output"])
    assert_matches(data_grad, recorded["data_grad"])
    gradients, expected = session.get_grads(), with_prefix(recorded, "grad:")
    assert gradients.keys() <= expected.keys()
    for key, gradient in expected.items():
        if key in gradients:
            assert_matches(gradients[key], gradient, key)
        else:
            assert key.endswith("gamma") and not np.any(gradient)
    parameters = session.get_params()
    for key, statistic in with_prefix(recorded, "aux:").items():
        assert_matches(parameters[key], statistic, key)
