"""Declarative, typed training of convolutional networks."""

from session import callbacks, data, errors, init, layers, metrics, optim, schedules
from session.config import Config
from session.errors import SessionError
from session.evaluation import evaluate
from session.formats.symbol_json import load_symbol, save_symbol
from session.graph.symbol import Symbol
from session.info import ModelInfo
from session.loading import LoadReport
from session.loop import fit
from session.plan import Plan
from session.session import Session

__all__ = [
    "Config",
    "LoadReport",
    "ModelInfo",
    "Plan",
    "Session",
    "SessionError",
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
    "save_symbol",
    "schedules",
]
