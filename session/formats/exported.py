"""A network's parameters as other frameworks take them."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.errors import WeightsError
from session.graph.symbol import Graph


def exported_parameters(
    graph: Graph, arrays: Mapping[str, NDArray[Any]], target: str | os.PathLike[str]
) -> dict[str, NDArray[np.float32]]:
    """Each parameter of `graph` in float32, and no other array. `target` is named in errors."""
    if missing := [name for name in graph.parameters if name not in arrays]:
        raise WeightsError(
            f"{target}: there is no value for {len(missing)} of the network's "
            f"{len(graph.parameters)} parameters, such as {missing[0]!r}."
        )
    return {name: np.asarray(arrays[name], np.float32) for name in graph.parameters}
