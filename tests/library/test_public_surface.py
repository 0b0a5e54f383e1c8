"""Pins every public name, with its parameters, fields and defaults.

A line of `public_surface.txt` is a promise to users: it may gain an optional parameter, and may
never go. After adding to the surface, run `python -m tests.library.test_public_surface`.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

from pydantic import BaseModel

from session.runtime.plan import PlannedKernel, PlannedLayer, PlannedParameter

PINNED = Path(__file__).with_name("public_surface.txt")
PARTS = [
    "callbacks",
    "data",
    "errors",
    "init",
    "layers",
    "metrics",
    "optim",
    "parallel",
    "schedules",
]
MODULES = ["session", *(f"session.{part}" for part in PARTS), "zoo"]
UNLISTED = {"session.layers": ("abs", "sum")}
# Users get symbols and data sets from functions, so their constructors are free to change.
CONSTRUCTED = {"Session", "Chain", "Meter", "Loader", "EarlyStopping", "Monitor"}


def parameters_of(function):
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in signature.parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def fields_of(model):
    """The field that goes by position, then the others."""
    own = [name for name in inspect.signature(model.__init__).parameters if name != "self"]
    names = [name for name in model.model_fields if name != "kind"]
    first = own[:1] if own[0] in names else names[:1]
    words = []
    for name in first + sorted(set(names) - set(first)):
        field = model.model_fields[name]
        default = repr(field.get_default(call_default_factory=True))
        words.append(name if field.is_required() else f"{name}={default}")
    kind = model.model_fields.get("kind")
    return f"({', '.join(words)})" + (f" kind {kind.default!r}" if kind else "")


def members_of(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(("session", "zoo"))]
    for name in sorted({name for base in ours for name in vars(base) if name[0] != "_"}):
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property):
            yield name
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            yield name + parameters_of(getattr(cls, name))


def describe(path, thing):
    if inspect.isfunction(thing):
        yield path + parameters_of(thing)
    elif not inspect.isclass(thing):
        yield path
    elif issubclass(thing, Exception):
        yield f"{path} is a {thing.__base__.__name__}"
    else:
        if issubclass(thing, BaseModel):
            yield path + fields_of(thing)
        elif dataclasses.is_dataclass(thing):
            names = [field.name for field in dataclasses.fields(thing) if field.name[0] != "_"]
            yield f"{path} has {', '.join(names)}"
        else:
            yield path + (parameters_of(thing) if path.split(".")[-1] in CONSTRUCTED else "")
        yield from (f"{path}.{member}" for member in members_of(thing))


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in sorted([*module.__all__, *UNLISTED.get(module.__name__, ())]):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for row in (PlannedLayer, PlannedParameter, PlannedKernel):
        yield from describe(f"Plan's {row.__name__}", row)


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
