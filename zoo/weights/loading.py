"""Loading anyone's weights into a session."""

import logging
from collections.abc import Iterable

from session.base.patterns import match_rules, some_of
from session.errors import WeightsError
from session.models.session import Session, engine_of, load_arrays
from session.weights.matching import LoadReport
from session.weights.stored import PathLike
from zoo.positions import position_table
from zoo.structure.identity import eps_values, pads_apart
from zoo.weights.opening import open_weights

logger = logging.getLogger(__name__)


def load_weights(session: Session, source: PathLike, skip: Iterable[str] = ()) -> LoadReport:
    """Loads a file, a folder or a hub name, whichever library named its parameters.

    Layers are paired by their place in the two networks, so weights that only look alike are
    refused. `skip` has name rules, in the session's names, for what is to stay as it is: a head for
    other classes, say. Either everything else loads, or nothing changes.
    """
    weights = open_weights(source)
    graph = engine_of(session).binding.graph
    rules = [skip] if isinstance(skip, str) else list(skip)
    if weights.graph is None and weights.stored.keys() <= graph.parameters.keys():
        return load_arrays(session, weights.stored, skip=rules, source=weights.source)
    theirs = weights.known_graph()
    keys = weights.keys_for(graph)
    arrays = weights.rekeyed(keys, graph)
    left_out = match_rules("skip", rules, dict.fromkeys([*graph.parameters, *arrays]))
    if unmatched := [n for n in graph.parameters if n not in keys and n not in left_out]:
        if weights.name and pads_apart(theirs) and not pads_apart(graph):
            raise WeightsError(
                f"{weights.source}: holds {weights.title} with TensorFlow's uneven padding, which "
                "the session's network lacks. Give it to `fei finetune` or `experiments.run`, "
                "which pad as it does."
            )
        raise WeightsError(
            f"{weights.source}: holds {weights.title}, which has no layers wired like those of "
            f"{some_of(unmatched)}. Build that network, or name these parameters in skip."
        )
    ours, table = position_table(graph), position_table(theirs)
    if ours and table and keys.get(ours.name) == table.name:
        grid = ours.grid(session.config.data)
        arrays[ours.name] = table.converted(arrays[ours.name], ours, grid)
        if min(table.side, max(grid)) > ours.side:
            logger.warning(
                "%s: its table of positions loses detail, as the session's has a side of only %d.",
                weights.source,
                ours.side,
            )
    report = load_arrays(session, arrays, skip=rules, source=weights.source)
    for note in weights.notes:
        logger.info("%s", note)
    if lost := eps_values(theirs) - eps_values(graph):
        logger.warning(
            "%s: its norms have eps %g, and the session's do not. Give zoo.build that eps.",
            weights.source,
            max(lost),
        )
    return report
