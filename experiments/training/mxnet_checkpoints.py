"""`--model-prefix` and `--load-epoch`: a checkpoint for each epoch, named as MXNet's example does.

PREFIX-0-symbol.json and PREFIX-0-EPOCH.params are MXNet's pair; the 0 is the rank that writes them.
MXNet has no use for PREFIX-0-EPOCH.state, which keeps the optimizer's momentum for us.
"""

from pathlib import Path

import numpy as np

from experiments.settings.experiment import Experiment
from experiments.training.recording import Recorder
from session import Session, save_symbol
from session.base.patterns import some_of
from session.callbacks import Callback, Progress
from session.errors import WeightsError
from session.graph.symbol import Graph
from session.models.session import engine_of
from session.parallel import ranks
from session.weights.stored import Weights, read_weights, save_weights
from zoo.families.small import EXAMPLE_LAYERS

# The example binds a checkpoint's arrays to its own graph by name.
_LAYERS = {network: EXAMPLE_LAYERS[network] for network in ("mlp", "lenet")}


def symbol_file(prefix: str) -> Path:
    return Path(f"{prefix}-0-symbol.json")


def weights_to_load(experiment: Experiment) -> Path:
    """The file of `--load-epoch`. Later MXNet examples put no rank in its name."""
    prefix, epoch = experiment.model_prefix, experiment.load_epoch
    ranked, plain = Path(f"{prefix}-0-{epoch:04d}.params"), Path(f"{prefix}-{epoch:04d}.params")
    if found := next((path for path in (ranked, plain) if path.is_file()), None):
        return found
    stem = ranked.name.rpartition("-0-")[0]
    others = sorted(p.name for p in ranked.parent.glob("*.params") if p.name.startswith(stem))
    hint = f"That folder has {some_of(reversed(others))}." if others else "Check --model-prefix."
    raise WeightsError(f"--load-epoch {epoch}: there is no {ranked}. {hint}")


def restore_momentum(session: Session, weights: Path) -> tuple[str, ...]:
    """Gives `session` the optimizer's state that goes with the weights it has, or else a note."""
    path, params = weights.with_suffix(".state"), session.get_params()

    def is_theirs() -> bool:
        # MXNet may have written other weights since, under the same name.
        stored = read_weights(path).arrays if path.is_file() else {}
        return all(name in stored and np.array_equal(stored[name], x) for name, x in params.items())

    if not ranks().on_first(is_theirs, "looking for the optimizer's state"):
        return (f"No optimizer state goes with {weights.name}, so momentum starts from zero.",)
    seed = session.config.seed
    session.load_checkpoint(path)
    session.reconfigure(seed=seed)
    engine_of(session).move_to(0)  # `fit` works it out from the epoch, which suits any batch size
    return ()


class MxnetCheckpoints(Callback):
    """Writes the files after each epoch that ends with sound weights."""

    def __init__(self, prefix: str, graph: Graph, network: str | None, recorder: Recorder) -> None:
        self._prefix = prefix
        self._recorder = recorder
        self._names = _mxnet_names(graph, network)
        self._graph = graph.renamed(self._names)

    def on_epoch_end(self, progress: Progress) -> None:
        if not self._recorder.is_sound(progress.results):
            return
        session, stem = progress.model, f"{self._prefix}-0-{progress.epoch:04d}"
        session.save_checkpoint(f"{stem}.state")
        arrays = {self._names.get(name, name): x for name, x in session.get_params().items()}
        if ranks().rank == 0:
            save_symbol(self._graph, symbol_file(self._prefix))
            save_weights(f"{stem}.params", Weights(arrays, self._graph, session.info))


def _mxnet_names(graph: Graph, network: str | None) -> dict[str, str]:
    """The input and the label as MXNet's iterators call them, and the example's layers."""
    names = {graph.inputs[0]: "data", graph.labels[0]: "softmax_label"}
    if network in _LAYERS:
        own = dict.fromkeys(use.layer.name for use in graph.parameters.values())
        names |= zip(own, _LAYERS[network], strict=True)
        names |= {n: f"{names[use.layer.name]}_{use.slot}" for n, use in graph.parameters.items()}
    return {old: new for old, new in names.items() if new not in graph}
