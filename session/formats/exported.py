"""A network's parameters as other frameworks take them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.errors import FormatError, WeightsError
from session.formats.container import write_file
from session.formats.symbol_json import save_symbol
from session.graph.symbol import Graph


def exported_parameters(
    graph: Graph, arrays: Mapping[str, Array], target: str | os.PathLike[str]
) -> dict[str, NDArray[np.float32]]:
    """Each parameter of `graph` in float32, and no other array. `target` is named in errors."""
    if missing := [name for name in graph.parameters if name not in arrays]:
        raise WeightsError(
            f"{target}: there is no value for {len(missing)} of the network's "
            f"{len(graph.parameters)} parameters, such as {missing[0]!r}."
        )
    return {name: np.asarray(arrays[name], np.float32) for name in graph.parameters}


def write_mxnet_checkpoint(
    prefix: str | os.PathLike[str],
    epoch: int,
    graph: Graph,
    arrays: Mapping[str, Array],
    metadata: Mapping[str, Any] | None = None,
) -> tuple[Path, Path]:
    """Writes PREFIX-symbol.json and PREFIX-EPOCH.params in float32, and gives the two paths.

    `arrays` has the graph's parameters under their bare names. `metadata` goes in a trailer, which
    MXNet does not read.
    """
    if epoch < 0:
        raise FormatError(f"{prefix}: a checkpoint's epoch is 0 or more, not {epoch}.")
    keyed = {
        f"{'aux' if graph.parameters[name].is_statistic else 'arg'}:{name}": array
        for name, array in exported_parameters(graph, arrays, prefix).items()
    }
    symbol_path, params_path = Path(f"{prefix}-symbol.json"), Path(f"{prefix}-{epoch:04d}.params")
    save_symbol(graph, symbol_path)
    write_file(params_path, keyed, metadata)
    return symbol_path, params_path
