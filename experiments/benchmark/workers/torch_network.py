"""A symbol file of the zoo as the PyTorch module that a careful user would write."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import fx, nn

#: The backward pass of these does not read their output, so the next layer may overwrite it.
_OVERWRITABLE = ("Convolution", "FullyConnected", "BatchNorm", "broadcast_add")


def build(symbol: Mapping[str, Any], weights: Mapping[str, Any], *, fold_norms: bool) -> Any:
    """The network up to its logits. `fold_norms` merges norms into convolutions, for inference."""
    nodes = symbol["nodes"]
    readers = Counter(source[0] for node in nodes for source in node["inputs"])
    graph = fx.Graph()
    layers: dict[str, Any] = {}
    values = {}

    def is_spare(index: int) -> bool:
        return readers[index] == 1 and nodes[index]["op"] in _OVERWRITABLE

    for index, node in enumerate(nodes):
        op, sources = node["op"], [source[0] for source in node["inputs"]]
        if node["name"] == "x":
            values[index] = graph.placeholder("x")
        elif op == "SoftmaxOutput":
            values[index] = values[sources[0]]
        elif op == "broadcast_add":
            first, second = sorted(sources, key=is_spare, reverse=True)
            method = "add_" if is_spare(first) else "add"
            values[index] = graph.call_method(method, (values[first], values[second]))
        elif op != "null":
            x, arrays = values[sources[0]], [weights[nodes[i]["name"]] for i in sources[1:]]
            layer = _layer(op, _attributes(node), arrays, in_place=is_spare(sources[0]))
            follows_conv = nodes[sources[0]]["op"] == "Convolution" and is_spare(sources[0])
            if fold_norms and op == "BatchNorm" and follows_conv:
                layers[x.target] = nn.utils.fuse_conv_bn_eval(layers[x.target].eval(), layer.eval())
                values[index] = x
                continue
            if op == "FullyConnected":
                x = graph.call_method("flatten", (x, 1))
            layers[f"layer{index}"] = layer
            values[index] = graph.call_module(f"layer{index}", (x,))
    graph.output(values[symbol["heads"][0][0]])
    return fx.GraphModule(layers, graph)


def _attributes(node: Mapping[str, Any]) -> dict[str, Any]:
    attributes = dict(node.get("attrs", {}))
    for name, text in attributes.items():
        with suppress(ValueError):  # A word, such as relu, stays as it is.
            attributes[name] = ast.literal_eval(text)
    return attributes


def _layer(op: str, given: Mapping[str, Any], arrays: Sequence[Any], *, in_place: bool) -> Any:
    if op in ("Convolution", "FullyConnected"):
        return _linear(op, given, arrays)
    if op == "BatchNorm":
        return _norm(given, arrays)
    kind = given.get("act_type") or given.get("pool_type")
    if kind == "relu":
        return nn.ReLU(in_place)
    if kind == "leaky":
        return nn.LeakyReLU(given["slope"], in_place)
    if kind == "tanh":
        return nn.Tanh()
    if kind == "avg" and given.get("global_pool"):
        return nn.AdaptiveAvgPool2d(1)
    if kind == "max" and given.get("pooling_convention") == "valid":
        return nn.MaxPool2d(given["kernel"], given["stride"], given["pad"])
    if op == "Flatten":
        return nn.Flatten()
    if op == "Dropout":
        return nn.Dropout(given["p"])
    raise NotImplementedError(f"The benchmark has no PyTorch layer for {op} with {given}.")


def _linear(op: str, given: Mapping[str, Any], arrays: Sequence[Any]) -> Any:
    outputs, inputs = arrays[0].shape[:2]
    # On the meta device, no time or memory goes into initial values that are thrown away.
    options = {"bias": len(arrays) > 1, "device": "meta"}
    if op == "FullyConnected":
        layer = nn.Linear(inputs, outputs, **options)
    else:
        geometry = (given[name] for name in ("kernel", "stride", "pad", "dilate", "num_group"))
        layer = nn.Conv2d(inputs * given["num_group"], outputs, *geometry, **options)
    layer.weight = nn.Parameter(torch.tensor(arrays[0]))
    if len(arrays) > 1:
        layer.bias = nn.Parameter(torch.tensor(arrays[1]))
    return layer


def _norm(given: Mapping[str, Any], arrays: Sequence[Any]) -> Any:
    gamma, beta, mean, variance = map(torch.tensor, arrays)
    layer = nn.BatchNorm2d(len(gamma), given["eps"], momentum=1 - given["momentum"])
    if given["fix_gamma"]:
        layer.weight.requires_grad = False
    else:
        layer.weight = nn.Parameter(gamma)
    layer.bias, layer.running_mean, layer.running_var = nn.Parameter(beta), mean, variance
    return layer
