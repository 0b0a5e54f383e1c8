import json
import logging

import numpy as np
import pytest

from session import layers, load_symbol, save_symbol
from session.errors import FormatError, GraphError, WeightsError
from session.formats.container import read_file
from session.formats.exported import write_mxnet_checkpoint
from session.formats.symbol_json import decode_symbol, encode_symbol, read_graph
from session.graph.op import Variable
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.ops.linear import Conv
from session.graph.ops.loss import SoftmaxOutput
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, layer
from tests.graph.test_operators import CASES
from tests.mxnet.built import BUILT
from tests.mxnet.recorded import NETS, OPERATORS, NetCase, bare_parameters, one_operator

GRAPHS = BUILT | {str(case): case.graph for case in OPERATORS + NETS}
NORM_INPUTS = ("data", "gamma", "beta", "mean", "var")


def structure(graph):
    nodes = [(node.name, node.op, [source.name for source in node.inputs]) for node in graph.nodes]
    return nodes, [output.name for output in graph.outputs]


def decoded(op, attrs=None, inputs=("data",)):
    return decode_symbol(one_operator(op, attrs, inputs), "net.json").outputs[0].op


def test_the_cases_use_every_operator_that_mxnet_can_say():
    held = {node.op for graph in GRAPHS.values() for node in graph.nodes}
    for case in CASES:
        if type(case.op) not in map(type, held):
            with pytest.raises(GraphError, match=f"cannot hold this {case.op.kind}"):
                encode_symbol(case.trial().graph)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_saved_graph_reads_back_equal(name, tmp_path):
    save_symbol(list(GRAPHS[name].outputs), tmp_path / "net.json")
    assert structure(Graph.of(load_symbol(tmp_path / "net.json"))) == structure(GRAPHS[name])


def test_the_document_is_laid_out_as_mxnet_reads_it():
    net = layers.max_pool(layers.batch_norm(layers.variable("x"), name="bn"), 2, name="pool")
    document = encode_symbol(Graph.of(net))
    *variables, norm, pool = document["nodes"]
    assert variables[3] == {"op": "null", "name": "bn.running_mean", "inputs": []}
    assert norm["inputs"] == [[position, 0, 0] for position in range(5)]
    assert (norm["attrs"]["eps"], norm["attrs"]["fix_gamma"]) == ("1e-05", "False")
    assert (pool["op"], pool["attrs"]["stride"]) == ("Pooling", "(2, 2)")
    assert (document["arg_nodes"], document["heads"]) == ([0, 1, 2, 3, 4], [[6, 0, 0]])
    assert document["attrs"] == {"mxnet_version": ["int", 10901]}


def test_mxnet_gets_a_matrix_for_its_softmax_loss():
    nodes = encode_symbol(BUILT["loss_on_maps"])["nodes"]
    (logits, _, _), _ = nodes[-1]["inputs"]
    assert (nodes[logits]["op"], nodes[-1]["op"]) == ("Flatten", "SoftmaxOutput")


def test_our_annotations_keep_their_meaning():
    # Weights files hold documents like this one, so it must never need to change.
    document = json.loads("""{"heads": [[5, 0, 0]], "nodes": [
        {"op": "null", "name": "x", "inputs": []},
        {"op": "_mul_scalar", "name": "scaled_input", "inputs": [[0, 0, 0]],
         "attrs": {"scalar": "2.0", "__fei_helper__": "True"}},
        {"op": "_plus_scalar", "name": "scaled", "inputs": [[1, 0, 0]],
         "attrs": {"scalar": "3.0", "__fei_scale__": "2.0"}},
        {"op": "null", "name": "y", "inputs": []},
        {"op": "Flatten", "name": "loss_input", "inputs": [[2, 0, 0]],
         "attrs": {"__fei_helper__": "True"}},
        {"op": "SoftmaxOutput", "name": "loss", "inputs": [[4, 0, 0], [3, 0, 0]],
         "attrs": {"__fei_class_weights__": "(0.5, 2e-07)"}}]}""")
    assert structure(decode_symbol(document, "weights.params"))[0] == [
        ("x", Variable(), []),
        ("scaled", ScalarAffine(2, 3), ["x"]),
        ("y", Variable(), []),
        ("loss", SoftmaxOutput(class_weights=(0.5, 2e-7)), ["scaled", "y"]),
    ]


def test_names_are_written_without_the_escapes_that_mxnet_lacks(tmp_path):
    save_symbol(BUILT["odd_names"], tmp_path / "net.json")
    assert "猫".encode() in (tmp_path / "net.json").read_bytes()


def test_saving_class_weights_warns_that_mxnet_ignores_them(tmp_path, caplog):
    save_symbol(BUILT["class_weights"], tmp_path / "net.json")
    assert "MXNet would train 'softmax_output0' without its class weights" in caplog.text


def test_what_could_not_be_read_back_is_not_written(tmp_path):
    with pytest.raises(FormatError, match="scalar_affine0: cannot be stored: scalar takes finite"):
        save_symbol(layer(ScalarAffine(float("nan")), layers.variable("x")), tmp_path / "net.json")
    assert not list(tmp_path.iterdir())


def test_one_output_loads_as_a_symbol_that_takes_a_new_head():
    net = load_symbol(NetCase("mlp").folder / "net-symbol.json")
    assert net.name == "softmax"
    head = layers.dense(net["fc1"], 2, name="new")
    assert head.names()[-4:] == ["fc1", "new.weight", "new.bias", "new"]


@pytest.mark.parametrize("symbol", ["old-attr-symbol.json", "old-param-symbol.json"])
def test_older_eras_give_the_same_graph(symbol):
    assert structure(NetCase("convnet", symbol).graph) == structure(NetCase("convnet").graph)


def test_omitted_attributes_take_mxnets_defaults():
    assert decoded("BatchNorm", {}, NORM_INPUTS) == BatchNorm(1e-3, 0.9, fix_gamma=True)
    assert decoded("Pooling", {"kernel": "(2, 2)"}).stride == (1, 1)
    assert decoded("LeakyReLU").slope == 0.25
    assert decoded("Dropout").rate == 0.5


@pytest.mark.parametrize("kernel", ["(3, 2)", "(3,2,)", "[3,2]", "(3L, 2L)", " ( 3 , 2 ) "])
@pytest.mark.parametrize("no_bias", ["True", "true", "1"])
def test_every_spelling_of_a_value_is_read(kernel, no_bias):
    attrs = {"kernel": kernel, "no_bias": no_bias, "num_filter": "4L", "stride": "()"}
    attrs |= {"layout": "None", "workspace": "512", "cudnn_tune": "off", "__mood__": "fine"}
    assert decoded("Convolution", attrs, ["data", "w"]) == Conv(4, (3, 2), bias=False)


@pytest.mark.parametrize(
    ("spellings", "attrs", "inputs"),
    [
        ("elemwise_add _Plus _plus _add broadcast_add broadcast_plus", {}, "ab"),
        ("elemwise_mul _Mul _mul broadcast_mul", {}, "ab"),
        ("add_n ElementWiseSum", {"num_args": "3"}, "abc"),
        ("_copy identity", {}, "a"),
        ("Flatten flatten", {}, "a"),
        ("Concat concat", {"num_args": "2"}, "ab"),
        ("Reshape reshape", {"shape": "(0, -1)"}, "a"),
        ("BlockGrad stop_gradient", {}, "a"),
        ("_mul_scalar _MulScalar", {"scalar": "2e-05"}, "a"),
        ("_plus_scalar _PlusScalar", {"scalar": "2"}, "a"),
        ("SoftmaxOutput Softmax", {}, "ab"),
        ("Pooling Pooling_v1", {"kernel": "(2, 2)"}, "a"),
        ("BatchNorm BatchNorm_v1 CuDNNBatchNorm", {}, NORM_INPUTS),
    ],
)
def test_every_spelling_of_an_operator_is_read(spellings, attrs, inputs):
    assert len({decoded(op, attrs, inputs) for op in spellings.split()}) == 1


def test_operators_that_share_a_name_are_told_apart_and_variables_keep_theirs():
    document = one_operator("relu", inputs=["op"])
    document["nodes"] += [
        {"op": "tanh", "name": name, "inputs": [[position, 0]]}
        for position, name in enumerate(["act", "act", "act_1", ""], start=1)
    ]
    document["heads"] = [[5, 0]]
    graph = decode_symbol(document, "net.json")
    assert [node.name for node in graph.nodes] == ["op", "op_1", "act", "act_2", "act_1", "tanh"]


@pytest.mark.parametrize(
    ("key", "value", "warned"),
    [
        ("__lr_mult__", "0.1", "lr_mult is not 1 at node 'data'"),
        ("__wd_mult__", "0", "wd_mult is not 1 at node 'data'"),
        ("weight_lr_mult", "2", "lr_mult is not 1 at node 'data'"),
        ("__lr_mult__", "1.0", None),
    ],
)
def test_rate_and_decay_multipliers_are_not_ignored_in_silence(key, value, warned, caplog):
    document = one_operator("relu")
    document["nodes"][0]["attrs"] = {key: value}
    with caplog.at_level(logging.WARNING):
        decode_symbol(document, "net.json")
    assert warned in caplog.text if warned else not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_is_read(encoding, tmp_path):
    (tmp_path / "net.json").write_text(json.dumps(one_operator("relu")), encoding=encoding)
    assert load_symbol(tmp_path / "net.json").names() == ["data", "op"]


def test_a_graph_deeper_than_pythons_stack_is_written_and_read():
    net = layers.variable("x")
    for _ in range(5000):
        net = layers.relu(net)
    assert len(decode_symbol(encode_symbol(Graph.of(net)), "net.json").nodes) == 5001


def test_a_checkpoint_has_the_files_and_keys_that_mxnet_wrote(tmp_path):
    case = NetCase("resnext")
    arrays = {key: array.astype("float64") for key, array in bare_parameters(case.weights).items()}
    paths = write_mxnet_checkpoint(tmp_path / "my.net", 12, case.graph, arrays | {"extra": [1]})

    assert [path.name for path in paths] == ["my.net-symbol.json", "my.net-0012.params"]
    assert structure(read_graph(paths[0])) == structure(case.graph)
    written, original = read_file(paths[1]), read_file(case.weights)
    assert written.metadata is None and written.arrays.keys() == original.arrays.keys()
    for key, array in original.arrays.items():
        np.testing.assert_array_equal(written.arrays[key], array, strict=True)


def test_a_checkpoint_with_a_parameter_missing_is_not_written(tmp_path):
    case = NetCase("mlp")
    arrays = bare_parameters(case.weights)
    del arrays["fc1_bias"]
    with pytest.raises(WeightsError, match="no value for 1 of .* such as 'fc1_bias'"):
        write_mxnet_checkpoint(tmp_path / "net", 0, case.graph, arrays)
    assert not list(tmp_path.iterdir())
