"""From an `Experiment` to a run folder."""
