"""Reading a run's data, without checking again the pictures that an earlier run found sound."""

from array import array

from experiments.probing.cache import FeatureCache
from experiments.settings.experiment import Experiment
from experiments.settings.resolving import located
from experiments.terminal.screen import Screen
from experiments.training.parts import Provenance
from experiments.training.sources import gather_data
from session.data.decoding import decoder_settings
from session.data.splits import Splits
from session.parallel import ranks


def read_data(experiment: Experiment, screen: Screen) -> tuple[Experiment, Splits, Provenance]:
    """Pictures are known by their bytes. Each source has a row only so that rows stay short."""
    if experiment.dry_run:  # which writes nothing
        return gather_data(experiment, screen, set())
    source = located(experiment.data) if isinstance(experiment.data, str) else None
    cache, key = FeatureCache(), f"decodable {source!a} {decoder_settings()}".encode()
    found = ranks().on_first(lambda: cache.get([key]), "reading the cache")
    decodable = set(known := array("q", found.get(key, b"")))
    gathered = gather_data(experiment, screen, decodable)
    rows = {key: array("q", decodable).tobytes()} if len(decodable) > len(known) else {}
    ranks().on_first(lambda: cache.put(rows), "writing to the cache")
    return gathered
