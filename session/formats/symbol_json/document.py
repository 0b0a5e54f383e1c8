"""The structure of a symbol document, checked and with the differences between eras taken out."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from session.base.records import record
from session.errors import FormatError

MAX_NODES = 200_000
MAX_NESTING = 32
VARIABLE = "null"

#: Marks a node that only MXNet needs. It stands for its input, and its consumer does its work.
HELPER = "__fei_helper__"

_OLD_ANNOTATIONS = ("lr_mult", "wd_mult", "ctx_group", "force_mirroring", "mirror_stage")

Edge = tuple[int, int]  # a node's position, and which of its outputs


class DocumentError(FormatError):
    """What is wrong with a document, for a caller that knows where the document came from."""


@record
class Node:
    op: str
    name: str
    #: Annotations, which are no business of the operator's, are spelled `__like_this__`.
    attributes: dict[str, str]
    inputs: tuple[Edge, ...]


class Names:
    """Gives out names that no other node has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def is_annotation(key: str) -> bool:
    return len(key) > 4 and key.startswith("__") and key.endswith("__")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise DocumentError(f"the graph has {count:,} nodes; the limit is {MAX_NODES:,}.")


def checked_name(name: object) -> str:
    """`name`, if it is text that every file format can hold."""
    if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
        raise DocumentError(f"a node's name must be valid text, not {name!r:.80}.")
    return name


def parse_document(document: object) -> tuple[list[Node], tuple[Edge, ...]]:
    """The nodes, each with inputs that come before it, and the graph's outputs."""
    if not (isinstance(document, dict) and isinstance(document.get("nodes"), list)):
        raise DocumentError('is not an MXNet symbol: it has no list of "nodes".')
    check_node_count(len(document["nodes"]))
    _check_nesting(document)
    nodes = [_parse_node(entry, position) for position, entry in enumerate(document["nodes"])]
    heads = _parse_edges(document.get("heads"), len(nodes), 'the list of "heads"')
    if not heads:
        raise DocumentError('the list of "heads" is empty, so the graph has no output.')
    return nodes, heads


def _check_nesting(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise DocumentError(f"is nested more than {MAX_NESTING} levels deep.")


def _parse_node(entry: object, position: int) -> Node:
    if not (isinstance(entry, dict) and isinstance(entry.get("op"), str) and "name" in entry):
        raise DocumentError(f'node {position} is not an object with an "op" and a "name".')
    name = checked_name(entry["name"])
    where = f"node {name!r:.200}"
    inputs = _parse_edges(entry.get("inputs"), position, f'the list of "inputs" of {where}')
    if entry["op"] == VARIABLE and (inputs or not name):
        raise DocumentError(f"{where} is a variable, so it needs a name and takes no inputs.")
    return Node(entry["op"], name, _parse_attributes(entry, where), inputs)


def _parse_attributes(entry: dict[str, Any], where: str) -> dict[str, str]:
    attributes = {}
    for section in ("attr", "attrs", "param"):
        found = entry.get(section, {})
        if not (isinstance(found, dict) and all(isinstance(v, str) for v in found.values())):
            raise DocumentError(f'{where}: "{section}" must map names to strings.')
        # Up to MXNet 0.8 "attr" holds nothing but annotations, and they have no underscores.
        annotations_only = section == "attr" and "param" in entry
        for key, value in found.items():
            bare = not is_annotation(key) and (annotations_only or key.endswith(_OLD_ANNOTATIONS))
            attributes[f"__{key}__" if bare else key] = value
    return attributes


def _parse_edges(edges: object, known: int, where: str) -> tuple[Edge, ...]:
    if not isinstance(edges, list):
        raise DocumentError(f"{where} is missing.")
    for edge in edges:
        if not (
            isinstance(edge, list)
            and len(edge) in (2, 3)
            and all(type(number) is int for number in edge)
            and 0 <= edge[0] < known
            and edge[1] >= 0
        ):
            raise DocumentError(f"{where} has {edge!r:.80}, which is no output of an earlier node.")
    return tuple((edge[0], edge[1]) for edge in edges)
