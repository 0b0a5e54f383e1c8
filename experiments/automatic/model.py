"""Backbones and their head as one ordinary network, with its weights."""

import math
from collections.abc import Sequence

import numpy as np

from experiments.probing.heads import Head, thresholds_of
from experiments.probing.remembering import Summary, memory_of
from experiments.settings.resolving import input_shape
from session import ModelInfo, layers
from session.base.arrays import Array
from session.data import Dataset
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.ops.norm import BatchNorm
from session.graph.symbol import Graph, Symbol, layer
from session.weights.stored import Weights
from zoo.backbones import STANDARDISED, Backbone, side_by_side
from zoo.family import HEAD, INPUT

_EPS = 1e-12


def weights_of(
    backbones: Sequence[Backbone],
    summaries: Sequence[Summary],
    head: Head,
    train: Dataset,
    trained_on: str | None,
) -> Weights:
    """The calibration is part of the last layer, so that every export has it."""
    features, arrays = side_by_side(backbones)
    features = layer(BatchNorm(_EPS, use_global_stats=True), features, name=STANDARDISED)
    logits = layers.dense(features, len(head.slope), name=HEAD)
    preprocessing = backbones[0].preprocessing
    arrays |= {name: array.astype(np.float32) for name, array in _head_arrays(head).items()}
    mean, variance = (arrays[f"{STANDARDISED}.running_{name}"] for name in ("mean", "var"))
    info = ModelInfo(
        input_shape=input_shape(preprocessing),
        preprocessing=preprocessing,
        classes=train.classes,
        task=head.task,
        thresholds=thresholds_of(head, train),
        target=train.target,
        trained_on=trained_on,
        memory=memory_of(summaries, mean, variance + _EPS, train),
    )
    graph = Graph.of(_with_loss(logits, head))
    return Weights(arrays, graph, info, {INPUT: (1, *input_shape(preprocessing))})


def _head_arrays(head: Head) -> dict[str, Array]:
    """The norm gives features of deviation 1, which suits gradient descent if training goes on."""
    ends = np.cumsum([max(ridge.columns.stop for ridge in ridges) for ridges in head.ridges])
    places = [
        slice(start + ridge.columns.start, start + ridge.columns.stop)
        for start, ridges in zip([0, *ends[:-1]], head.ridges, strict=True)
        for ridge in ridges
    ]
    mean, deviation = np.zeros((2, ends[-1]))
    weight, bias = np.zeros((len(head.slope), ends[-1])), head.offset
    for place, share, ridge in zip(places, head.shares, head.members, strict=True):
        mean[place], deviation[place] = ridge.mean, 1 / (ridge.scale * math.sqrt(len(ridge.mean)))
        weight[:, place] += share * head.slope[:, None] * ridge.weight * ridge.scale
        bias = bias + share * head.slope * ridge.bias
    return {
        f"{STANDARDISED}.running_mean": mean,
        f"{STANDARDISED}.running_var": np.maximum(deviation**2 - _EPS, 0),
        f"{STANDARDISED}.gamma": np.ones_like(mean),
        f"{STANDARDISED}.beta": np.zeros_like(mean),
        f"{HEAD}.weight": weight * deviation,
        f"{HEAD}.bias": bias,
    }


def _with_loss(logits: Symbol, head: Head) -> Symbol:
    label = layers.variable("y")
    if head.task == "classes":
        return layers.softmax_output(logits, label, name="softmax")
    if head.task == "tags":
        return layers.sigmoid_output(logits, label, weight=len(head.slope), name="tags")
    if head.bounds:
        low, high = head.bounds
        logits = Symbol(ScalarAffine(high - low, low), [layers.sigmoid(logits)], "bounded")
    return layers.squared_error(logits, label, name="value")
