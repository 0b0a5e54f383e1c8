"""Declarative, typed training of convolutional networks."""

from session import callbacks, data, errors, init, layers, metrics, optim, parallel, schedules
from session.chain import Chain
from session.config import Config
from session.errors import SessionError
from session.evaluation import evaluate
from session.formats.symbol_json import load_symbol, save_symbol
from session.graph.symbol import Symbol
from session.info import ModelInfo
from session.loading import LoadReport
from session.loop import fit
from session.plan import Plan
from session.plot import NetworkPlot, plot_network
from session.session import Session
from session.stage import Stage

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
