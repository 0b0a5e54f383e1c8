import numpy as np
import pytest

from session import Config, Session
from tests.mxnet.recorded import BACKENDS, OPERATORS, assert_matches, with_prefix


def test_every_recorded_operator_is_found():
    assert sum(case.folder.name == "mxnet" for case in OPERATORS) == 37


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", OPERATORS, ids=str)
def test_output_gradients_and_statistics_match_mxnet(case, backend):
    graph, recorded = case.graph, case.arrays
    data = case.values(graph.inputs)
    config = Config(
        data={name: array.shape for name, array in data.items()},
        labels=graph.labels,
        input_grads=graph.inputs,
        context="cpu",
        backend=backend,
    )
    session = Session(graph.outputs, config)
    session.set_params(case.values(graph.parameters))

    (output,) = session.forward_train(data | case.values(graph.labels))
    gradients = session.backward(None if graph.labels else [recorded["output_grad"]])
    gradients |= session.get_grads()

    assert_matches(output, recorded["output"])
    # MXNet sums a loss over the batch unless told otherwise. We always take the mean.
    summed = graph.labels and case.attrs.get("normalization", "null") == "null"
    for name, expected in with_prefix(recorded, "grad:").items():
        if name == "op_gamma" and case.op == "BatchNorm" and "fix_gamma" not in case.attrs:
            assert name not in gradients and not np.any(expected)
        else:
            assert_matches(gradients[name], expected / len(output) if summed else expected, name)
    for name, expected in with_prefix(recorded, "aux:").items():
        assert_matches(session.get_params()[name], expected, name)
