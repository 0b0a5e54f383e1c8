"""Damage to files: to their bytes, or to one value of their JSON."""

import json
import random

ODD_VALUES = [
    *(None, True, 0, -1, 1, 2, 7, 2**31, 2**63, 10**30, 10**400, 0.5, -0.5, 1e308),
    *(float("nan"), float("inf"), "", "x", "0", "-1", "1e999", "nan", "\0", "\ud800", "None"),
    *("()", "(0,0)", "(-1,)", "(1,2,3)", "(99999999999,99999999999)", "99999999999", "9" * 5000),
    *([], [0], [[]], [None], [0, 0, 0], [-1, 0], ["x"], {}, {"x": 0}, {"": {}}),
]


def damaged_bytes(whole, rng):
    copy = bytearray(whole)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(min(len(copy), rng.choice([64, 600, 10**6])) or 1)
        noise = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, bytes(4)])
        copy[start : start + (len(noise) if rng.random() < 0.8 else 50)] = noise
    return bytes(copy)


def damaged_copies(whole, rounds=150):
    rng = random.Random(0)
    return (damaged_bytes(whole, rng) for _ in range(rounds))


def damaged_json(whole, rng):
    """None unless `whole` is JSON. Changed bytes seldom get past its syntax to what reads it."""
    try:
        document = json.loads(whole)
        places = list(_places(document))
    except (ValueError, RecursionError):
        return None
    if not places:
        return None
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    draw = rng.random()
    if draw < 0.15:
        del holder[key]
    elif draw < 0.35:
        holder[key] = json.loads(json.dumps(other[other_key]))
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return json.dumps(document).encode()


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
