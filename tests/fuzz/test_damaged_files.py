"""A quick, seeded share of what `python -m tests.fuzz` does at length."""

import random
from contextlib import suppress

import pytest

from session.errors import SessionError
from tests.fuzz.mutations import damaged_bytes, damaged_json
from tests.fuzz.targets import TARGETS

ROUNDS = 100


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_damage_gives_a_result_or_one_of_our_errors(name, tmp_path, caplog):
    # A note may quote half of a surrogate pair, which xdist cannot send to its controller.
    caplog.set_level("CRITICAL", "session")
    target, rng = TARGETS[name](tmp_path), random.Random(0)
    for sample in target.samples:
        target.read(sample)
        for round in range(ROUNDS):
            content = (round % 4 and damaged_json(sample, rng)) or damaged_bytes(sample, rng)
            with suppress(SessionError):
                target.read(content)
