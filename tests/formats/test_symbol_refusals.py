import copy
import json
import random

import pytest

from session import layers, load_symbol, save_symbol
from session.errors import FormatError
from session.formats.symbol_json import decode_symbol, document, encode_symbol
from tests.mxnet.built import BUILT
from tests.mxnet.recorded import OPERATORS, NetCase, one_operator

CONV = {"kernel": "(3, 3)", "num_filter": "4"}
POOL = {"kernel": "(2, 2)"}


def refusal(symbol):
    with pytest.raises(FormatError, match=r"^net\.json: ") as caught:
        decode_symbol(symbol, "net.json")
    return str(caught.value)


def test_all_that_is_lacking_is_listed_at_once():
    symbol = one_operator("Deconvolution")
    symbol["nodes"] += [
        {"op": "Deconvolution", "name": "up", "inputs": [[1, 0]]},
        {"op": "SliceChannel", "name": "halves", "inputs": [[2, 0]]},
        {"op": "LeakyReLU", "name": "act", "attrs": {"act_type": "rrelu"}, "inputs": [[3, 1]]},
    ]
    assert refusal(symbol).splitlines()[1:-1] == [
        "  - the operator Deconvolution, at node 'op' and 1 more",
        "  - the operator SliceChannel, at node 'halves'",
        "  - LeakyReLU with act_type=rrelu, at node 'act'",
    ]


@pytest.mark.parametrize(
    ("op", "attrs", "key", "value"),
    [
        ("Convolution", CONV, "layout", "NHWC"),
        ("Convolution", CONV, "kernel", "(3,)"),
        ("Convolution", CONV, "kernel", "(3, 3, 3)"),
        ("Convolution", CONV, "strides", "(2, 2)"),
        ("Convolution", CONV, "__fei_from_a_later_release__", "1"),
        ("BatchNorm", {}, "axis", "3"),
        ("BatchNorm", {}, "output_mean_var", "True"),
        ("Pooling", POOL, "pool_type", "lp"),
        ("Pooling", POOL, "pooling_convention", "same"),
        ("_contrib_AdaptiveAvgPooling2D", {}, "output_size", "(7, 7)"),
        ("Activation", {}, "act_type", "mish"),
        ("Dropout", {}, "mode", "always"),
        ("softmax", {}, "temperature", "2"),
        ("Reshape", {"shape": "(-1, 0)"}, "reverse", "True"),
        ("Pad", {"pad_width": "(0, 0, 0, 0, 1, 1, 1, 1)"}, "mode", "reflect"),
        ("Cast", {}, "dtype", "float16"),
        ("_div_scalar", {}, "scalar", "0"),
        ("SoftmaxOutput", {}, "multi_output", "True"),
        ("SoftmaxOutput", {}, "preserve_shape", "True"),
        ("SoftmaxOutput", {}, "out_grad", "True"),
        ("SoftmaxOutput", {"normalization": "valid"}, "ignore_label", "3"),
    ],
)
def test_an_attribute_that_would_change_the_result_is_refused(op, attrs, key, value):
    assert f"{op} with {key}={value}, at node 'op'" in refusal(
        one_operator(op, attrs | {key: value})
    )


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"kernel": "(3, 3)"}, "the attribute num_filter is missing"),
        (CONV | {"kernel": "(3, x)"}, "kernel takes whole numbers below 2**31, not '(3, x)'"),
        (CONV | {"num_filter": "9" * 5000}, "num_filter takes whole numbers below 2**31"),
        (CONV | {"pad": str((1,) * 33)}, "pad takes at most 32 numbers"),
        (CONV | {"no_bias": "perhaps"}, "no_bias takes True or False, not 'perhaps'"),
        (CONV | {"stride": "(0, 1)"}, "stride takes whole numbers of 1 or more"),
        (CONV | {"no_bias": "True"}, "has 3 inputs, and takes 2"),
    ],
)
def test_a_malformed_operator_is_named_with_its_node(attrs, message):
    found = refusal(one_operator("Convolution", attrs, ["data", "weight", "bias"]))
    assert "node 'op' (Convolution): " in found and message in found


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [[1, 0]]}, "has [1, 0], which is no output of an earlier node"),
        ({"inputs": [[-1, 0]]}, "has [-1, 0], which is no output of an earlier node"),
        ({"inputs": [[0, 1]]}, "the extra outputs of null, at node 'data'"),
        ({"attrs": {"p": 0.5}}, '"attrs" must map names to strings'),
        ({"name": "\ud800"}, "a node's name must be valid text"),
        ({"op": None}, 'node 1 is not an object with an "op" and a "name"'),
        ({"op": "null"}, "is a variable, so it needs a name and takes no inputs"),
    ],
)
def test_a_malformed_node_is_refused(change, message):
    symbol = one_operator("Dropout")
    symbol["nodes"][1] |= change
    assert message in refusal(symbol)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not JSON"),
        (json.dumps(one_operator("relu")).encode()[:-9], "is not JSON"),
        (NetCase("mlp").weights.read_bytes(), "is not JSON .* such as PREFIX-symbol.json"),
        (b'{"nodes": [' + b"9" * 5000 + b"]}", "is not JSON"),
        (b'{"architectures": ["ResNet"]}', 'is not an MXNet symbol: it has no list of "nodes"'),
        (b'{"nodes": [], "heads": []}', "the graph has no output"),
        (b"[" * 200_000, "is nested more than 32 levels deep"),
        (b'{"nodes": ' + b"[" * 32 + b"]" * 32 + b"}", "is nested more than 32 levels deep"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_symbol_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "net.json").write_bytes(content)
    with pytest.raises(FormatError, match=f"net.json: .*{message}"):
        load_symbol(tmp_path / "net.json")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FormatError, match="net.json: there is no such file"):
        load_symbol(tmp_path / "net.json")


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "net.json").open("wb") as stream:
        stream.truncate((64 << 20) + 1)
    with pytest.raises(FormatError, match="the limit for a symbol file is 67,108,864"):
        load_symbol(tmp_path / "net.json")


def test_a_graph_past_the_node_limit_is_refused():
    assert "has 200,001 nodes; the limit is 200,000" in refusal({"nodes": [{}] * 200_001})


def test_the_node_limit_holds_for_long_sums_and_for_writing(monkeypatch, tmp_path):
    monkeypatch.setattr(document, "MAX_NODES", 3)
    symbol = one_operator("add_n")
    symbol["nodes"][1]["inputs"] *= 9
    assert "the limit is 3" in refusal(symbol)
    with pytest.raises(FormatError, match="has 4 nodes; the limit is 3"):
        save_symbol(layers.dense(layers.variable("x"), 2), tmp_path / "net.json")


def slots(value):
    """Every (container, key) in a document."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def test_damage_gives_a_format_error_or_a_graph_that_can_be_stored():
    originals = [one_operator(case.op, case.attrs, case.inputs) for case in OPERATORS]
    originals += map(encode_symbol, BUILT.values())
    texts = ["", "None", "()", "(,)", "-1", "0", "1e999", "nan", "(1, 1e3)", "True", "data", "null"]
    others = [None, True, -1, 0, 1, 2**70, 0.5, [], {}, [[]], [[0, 0]], {"op": "null"}]
    rng = random.Random(0)
    for _ in range(3000):
        symbol = copy.deepcopy(rng.choice(originals))
        for container, key in rng.sample(list(slots(symbol)), rng.randint(1, 2)):
            container[key] = rng.choice([*texts, *copy.deepcopy(others), rng.choice(OPERATORS).op])
        try:
            graph = decode_symbol(symbol, "net.json")
        except FormatError:
            continue
        assert len(decode_symbol(encode_symbol(graph), "again").nodes) == len(graph.nodes)
