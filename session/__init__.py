"""Declarative, typed training of image models."""

from session import callbacks, data, errors, init, layers, metrics, optim, parallel, schedules
from session.config import Config
from session.diagnostics.plot import NetworkPlot, plot_network
from session.errors import SessionError
from session.formats.symbol_json import load_symbol, save_symbol
from session.graph.symbol import Symbol
from session.models.chain import Chain
from session.models.session import Session
from session.models.stage import Stage
from session.runtime.plan import Plan
from session.training.evaluation import evaluate
from session.training.loop import fit
from session.weights.matching import LoadReport
from session.weights.stored import ModelInfo

__all__ = [
    "Chain",
    "Config",
    "LoadReport",
    "ModelInfo",
    "NetworkPlot",
    "Plan",
    "Session",
    "SessionError",
    "Stage",
    "Symbol",
    "callbacks",
    "data",
    "errors",
    "evaluate",
    "fit",
    "init",
    "layers",
    "load_symbol",
    "metrics",
    "optim",
    "parallel",
    "plot_network",
    "save_symbol",
    "schedules",
]
