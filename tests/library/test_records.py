"""`record` against the standard library's frozen dataclass, which it stands in for."""

from dataclasses import dataclass, field, replace
from itertools import product

from session.base.records import record


def samples(decorate):
    @decorate
    class Empty:
        pass

    @decorate
    class Point(Empty):
        x: float
        name: str = "p"
        hidden: tuple = field(default=(), repr=False)

    @decorate
    class Alike(Point):
        pass

    @decorate
    class Shown(Point):
        def __repr__(self):
            return "its own"

    points = [Point(1), Point(1.0), Point(2), Point(1, hidden=(3,)), replace(Point(2), x=1)]
    return [Empty(), Empty(), *points, Alike(1), Shown(1), (1, "p", ())]


def behaviour(values):
    equal = [(a == b, a != b) for a, b in product(values, repeat=2)]
    return equal, list(map(hash, values)), list(map(repr, values))


def test_records_compare_hash_and_show_as_frozen_dataclasses_do():
    assert behaviour(samples(record)) == behaviour(samples(dataclass(frozen=True)))
