"""Checkpoints as MXNet's Module writes them, which Gluon's `SymbolBlock.imports` reads too."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.errors import FormatError, WeightsError
from session.formats.container import write_file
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
    if missing := [name for name in graph.parameters if name not in arrays]:
        raise WeightsError(
            f"{prefix}: {len(missing)} of the network's parameters have no value, "
            f"such as {missing[0]!r}."
        )
    keyed = {
        f"{'aux' if parameter.is_statistic else 'arg'}:{name}": np.asarray(arrays[name], np.float32)
        for name, parameter in graph.parameters.items()
    }
    symbol_path, params_path = Path(f"{prefix}-symbol.json"), Path(f"{prefix}-{epoch:04d}.params")
    save_symbol(graph, symbol_path)
    write_file(params_path, keyed)
    return symbol_path, params_path
