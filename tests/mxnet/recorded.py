"""What MXNet 1.9.1 computed, for the tests that compare with it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from session.formats.container import read_file
from session.formats.symbol_json import decode_symbol, read_graph

FIXTURES = Path(__file__).parents[1] / "fixtures"
BACKENDS = ("reference", "auto")


def assert_matches(actual, expected, what=""):
    """Compares element by element, with the tolerance that the recordings were made for."""
    assert actual.shape == expected.shape, what
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=2e-5, err_msg=what)


def with_prefix(arrays, prefix):
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def bare_parameters(path):
    """The arrays of an MXNet file, without `arg:` and `aux:`."""
    return {key.split(":")[-1]: array for key, array in read_file(path).arrays.items()}


def one_operator(op, attrs=None, inputs=("data",)):
    """The symbol document of a lone operator named "op"."""
    nodes = [{"op": "null", "name": name, "inputs": []} for name in inputs]
    edges = [[position, 0, 0] for position in range(len(inputs))]
    nodes.append({"op": op, "name": "op", "attrs": attrs or {}, "inputs": edges})
    return {"nodes": nodes, "heads": [[len(inputs), 0, 0]]}


@dataclass
class OperatorCase:
    name: str
    folder: Path
    op: str
    attrs: dict
    inputs: list

    def __str__(self):
        return self.name

    @cached_property
    def arrays(self):
        with np.load(self.folder / "ops.npz") as recorded:
            return with_prefix(recorded, f"{self.name}|")

    @property
    def graph(self):
        return decode_symbol(one_operator(self.op, self.attrs, self.inputs), self.name)

    def values(self, names):
        return {name: self.arrays[f"in:{name}"] for name in names}


@dataclass
class NetCase:
    name: str
    symbol: str = "net-symbol.json"

    def __str__(self):
        return f"{self.name}-{self.symbol.removesuffix('-symbol.json')}"

    @property
    def folder(self):
        return FIXTURES / "mxnet" / "nets" / self.name

    @cached_property
    def arrays(self):
        with np.load(self.folder / "expected.npz") as recorded:
            return dict(recorded)

    @property
    def graph(self):
        return read_graph(self.folder / self.symbol)

    @property
    def weights(self):
        return self.folder / "net-0000.params"


OPERATORS = [
    OperatorCase(name, folder, **case)
    for folder in (FIXTURES / "mxnet", FIXTURES / "mxnet_more_ops")
    for name, case in json.loads((folder / "ops.json").read_text()).items()
]
NETS = [
    NetCase(path.parent.name, path.name)
    for path in sorted((FIXTURES / "mxnet" / "nets").glob("*/*-symbol.json"))
]
