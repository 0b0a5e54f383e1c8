"""A transformer with patches of another size, and so with more or fewer tokens for a picture."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from session.base.arrays import Array
from session.errors import WeightsError
from session.graph.op import Pair
from session.graph.ops.linear import Conv
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, Symbol
from zoo.positions import position_table


def with_patch_size(
    graph: Graph, arrays: Mapping[str, Array], side: int, picture: Pair, source: str
) -> tuple[Graph, dict[str, Array]]:
    """Each patch is embedded as if it had been resized to the network's own.

    That is linear, so it folds into the filters. Padding lets the patches cover all of `picture`.
    """
    table = position_table(graph)
    if not (table and isinstance(conv := table.patches.op, Conv)):
        raise WeightsError(f"{source}: is no transformer, so it has no patches to resize.")
    own = conv.kernel[0]
    if not own / 2 <= side <= 2 * own:
        raise WeightsError(
            f"{source}: has patches of {own} pixels, which can become {-(-own // 2)} to {2 * own}, "
            f"not {side}."
        )
    down, across = ((-length % side + 1) // 2 for length in picture)
    resized = replace(conv, kernel=(side, side), stride=(side, side), padding=(down, across))
    embedding, filters = table.patches, table.patches.inputs[1].name
    bicubic = PositionedTokens(antialias=True).matrix(side, own)
    matrix = np.reshape(bicubic.values, (own, side))
    folded = (matrix.T @ arrays[filters] @ matrix).astype(np.float32)
    new = Symbol(resized, embedding.inputs, embedding.name)
    return graph.replaced({embedding.name: new}), {**arrays, filters: folded}
