import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from session import Config, Session, layers
from session.errors import FormatError, GraphError, WeightsError
from session.formats.onnx import write_onnx
from session.graph.ops.indexing import Slice
from session.graph.symbol import Graph, layer
from tests.graph.test_operators import CASES
from tests.mxnet.built import BUILT, SAMPLE
from tests.mxnet.recorded import NETS, OPERATORS, NetCase, assert_matches, bare_parameters


@pytest.fixture
def export(tmp_path):
    """Writes a model, has ONNX check it, and opens it in ONNX Runtime."""

    def exported(graph, arrays, **options):
        write_onnx(tmp_path / "model.onnx", graph, arrays, **options)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(tmp_path / "model.onnx", settings)

    return exported


def session_for(graph, data):
    shapes = {name: array.shape for name, array in data.items()}
    labels = [name for name in graph.labels if name not in data]
    return Session(graph.outputs, Config(shapes, labels=labels, context="cpu", backend="reference"))


def assert_runs_like(session, graph, data, export):
    shapes = {name: array.shape[1:] for name, array in data.items()}
    model = export(graph, session.get_params(), input_shape=shapes, probabilities=False)
    for batch in (data, {name: array[:1] for name, array in data.items()}):
        for actual, ours in zip(model.run(None, batch), session.forward_only(batch), strict=True):
            assert_matches(actual, ours)


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("case", OPERATORS, ids=str)
def test_onnx_runtime_gives_our_output_for_an_operator(case, export):
    graph = case.graph
    session = session_for(graph, case.values(graph.inputs))
    session.set_params(case.values(graph.parameters))
    assert_runs_like(session, graph, case.values(graph.inputs), export)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_onnx_runtime_gives_our_output_for_a_row_of_the_operator_table(case, export):
    trial = case.trial()
    data = {name: trial.inputs[name] for name in trial.graph.inputs}
    # An input with no batch axis, or with one of 1, is broadcast. It becomes a constant.
    shape = max(case.shapes, key=lambda shape: (len(shape), shape))
    shared = {n: x for n, x in data.items() if (x.ndim, len(x)) != (len(shape), shape[0])}
    (node,) = trial.graph.outputs
    if isinstance(case.op, Slice) and case.op.mixes_samples(shape):
        with pytest.raises(GraphError, match="cannot be written as ONNX"):
            export(trial.graph, {}, input_shape=shape[1:], probabilities=False)
        return
    inputs = [layers.constant(data.pop(x.name)) if x.name in shared else x for x in node.inputs]
    graph = Graph.of(layer(case.op, *inputs, name=node.name))
    session = session_for(graph, data)
    session.set_params(trial.parameters)
    assert_runs_like(session, graph, data, export)


@pytest.mark.parametrize("name", BUILT)
def test_onnx_runtime_gives_our_outputs_for_a_network_built_here(name, export):
    rng = np.random.default_rng(0)
    data = {"x": rng.standard_normal((4, *SAMPLE), "float32")}
    session = session_for(BUILT[name], data)
    parameters = session.get_params()
    session.set_params({key: rng.uniform(0.1, 0.3, v.shape) + v for key, v in parameters.items()})
    assert_runs_like(session, BUILT[name], data, export)


@pytest.mark.parametrize("case", NETS, ids=str)
def test_an_exported_classifier_gives_mxnets_probabilities(case, export):
    graph, images, expected = case.graph, case.arrays["data"], case.arrays["output"]
    model = export(graph, bare_parameters(case.weights), input_shape=images.shape[1:])
    (source,), (result,) = model.get_inputs(), model.get_outputs()
    assert (source.name, source.shape) == (*graph.inputs, ["batch", *images.shape[1:]])
    assert (result.name, result.shape) == ("probabilities", ["batch", expected.shape[1]])
    (probabilities,) = model.run(None, {source.name: images})
    assert_matches(probabilities, expected if graph.labels else softmax(expected))


def test_probabilities_get_no_second_softmax(export):
    (case,) = [case for case in OPERATORS if case.name == "softmax"]
    model = export(Graph.of(layers.flatten(case.graph.outputs[0])), {}, input_shape=(5,))
    assert_matches(model.run(None, case.values(["data"]))[0], case.arrays["output"])


@pytest.mark.parametrize("bgr", [False, True])
def test_the_file_takes_rgb_from_0_to_255_and_normalises_it(bgr, export):
    options = {"scale": 1 / 255, "mean": (0.5, 0.25, 0.0), "std": (0.5, 0.25, 2.0), "bgr": bgr}
    graph = Graph.of(layers.flatten(layers.variable("x")))
    model = export(graph, {}, input_shape=(3, 1, 1), probabilities=False, **options)
    (seen,) = model.run(None, {"x": np.float32([255, 0, 51]).reshape(1, 3, 1, 1)})
    assert_matches(seen, np.array([[0.1, -1, 1] if bgr else [1, -1, 0.1]]))


def test_class_names_are_in_the_metadata(export):
    classes = ["cat", 'a "dog", or 犬', "not utf-8: \udce9"]
    metadata = {"classes": classes, "name": "résnet"}
    model = export(BUILT["open_clip"], {}, input_shape=(3,), metadata=metadata)
    stored = model.get_modelmeta().custom_metadata_map
    assert (json.loads(stored["classes"]), stored["name"]) == (classes, "résnet")


def test_a_missing_extra_gives_the_install_line(monkeypatch, export):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(FormatError, match=r'pip install "\.\[onnx\]"'):
        export(BUILT["open_clip"], {}, input_shape=(3,))


def test_a_network_that_is_tied_to_a_batch_size_is_refused(export):
    graph = Graph.of(layers.reshape(layers.variable("x"), (4, 6), name="fixed"))
    with pytest.raises(GraphError, match="must run at any batch size.* fixed: an input of shape"):
        export(graph, {}, input_shape=(6,))


def test_weights_and_shapes_that_do_not_fit_are_refused_before_writing(export, tmp_path):
    case = NetCase("mlp")
    graph, arrays, shape = case.graph, bare_parameters(case.weights), case.arrays["data"].shape[1:]
    with pytest.raises(WeightsError, match="no value for .* such as 'fc1_weight'"):
        export(graph, {}, input_shape=shape)
    with pytest.raises(GraphError, match="needs a weight of shape .* but 'fc1_weight' has"):
        export(graph, arrays, input_shape=(1, 99))
    with pytest.raises(GraphError, match=r"has the inputs \['data'\], and shapes were given for"):
        export(graph, arrays, input_shape={"x": shape})
    with pytest.raises(FormatError, match="no deviation of 0"):
        export(graph, arrays, input_shape=shape, std=[0])
    assert not list(tmp_path.iterdir())


def test_an_axis_that_is_a_multiple_of_the_batch_is_not_named_as_the_batch(export):
    x = layers.variable("x")
    graph = Graph.of([layers.relu(x), layers.reshape(x, (-1, 2))])
    model = export(graph, {}, input_shape=(4,), probabilities=False)
    assert [output.shape for output in model.get_outputs()] == [["batch", 4], [None, 2]]
