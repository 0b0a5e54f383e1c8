"""Checkpoints as MXNet's Module writes them, which Gluon's `SymbolBlock.imports` reads too."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from session.errors import FormatError
from session.formats.container import write_file
from session.formats.exported import exported_parameters
from session.formats.symbol_json import save_symbol
from session.graph.symbol import Graph


def write_mxnet_checkpoint(
    prefix: str | os.PathLike[str], epoch: int, graph: Graph, arrays: Mapping[str, NDArray[Any]]
) -> tuple[Path, Path]:
    """Writes PREFIX-symbol.json and PREFIX-EPOCH.params in float32, and gives the two paths.

    `arrays` has the graph's parameters under their bare names.
    """
    if epoch < 0:
        raise FormatError(f"{prefix}: a checkpoint's epoch is 0 or more, not {epoch}.")
    keyed = {
        f"{'aux' if graph.parameters[name].is_statistic else 'arg'}:{name}": array
        for name, array in exported_parameters(graph, arrays, prefix).items()
    }
    symbol_path, params_path = Path(f"{prefix}-symbol.json"), Path(f"{prefix}-{epoch:04d}.params")
    save_symbol(graph, symbol_path)
    write_file(params_path, keyed)
    return symbol_path, params_path
