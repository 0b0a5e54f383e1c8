"""Metrics: descriptions of what to measure. `+` joins them, and a `Meter` adds them up.

A metric reads one output, chosen by `output=`: an index into the network's outputs, or the name of
any node. Unless `label=` says otherwise, it compares that with the label of the output's loss, or
with the network's only label, or with "y".
"""

from session.metrics.definitions import (
    AUC,
    F1,
    MAE,
    MSE,
    R2,
    Accuracy,
    AveragePrecision,
    Composite,
    Confusion,
    CrossEntropy,
    Custom,
    Loss,
    Metric,
    Norm,
    TagF1,
    TopK,
)
from session.metrics.meter import Meter

__all__ = [
    "AUC",
    "F1",
    "MAE",
    "MSE",
    "R2",
    "Accuracy",
    "AveragePrecision",
    "Composite",
    "Confusion",
    "CrossEntropy",
    "Custom",
    "Loss",
    "Meter",
    "Metric",
    "Norm",
    "TagF1",
    "TopK",
]
