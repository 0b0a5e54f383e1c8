"""Pictures of networks."""

import logging
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from session.base.patterns import match_rules
from session.diagnostics.plot_forms import Box, as_dot, as_text, boxes_of
from session.errors import ConfigError, FormatError
from session.formats.atomic import atomic_write
from session.graph.symbol import Graph, Symbol
from session.models.session import Session
from session.weights.stored import PathLike

logger = logging.getLogger(__name__)

_PICTURES = (".svg", ".png", ".pdf")
_SOURCES = (".dot", ".gv")


class NetworkPlot:
    """What `plot_network` gives. A notebook shows it as a picture, and `print` as a table."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._boxes = tuple(boxes)

    def save(self, path: PathLike) -> Path:
        """Writes the form that the suffix names: .svg, .png, .pdf, .dot, .gv or .txt.

        A picture needs Graphviz's program `dot`. Without that, the table is written instead, under
        the same name with `.txt` added, and a warning is logged. Gives the file that was written.
        """
        target = Path(path)
        suffix = target.suffix.lower()
        if suffix not in (*_PICTURES, *_SOURCES, ".txt"):
            raise FormatError(
                f"{target}: a plot's name ends in {', '.join((*_PICTURES, *_SOURCES))} or .txt."
            )
        content = self._drawn(suffix[1:]) if suffix in _PICTURES else None
        if content is None:
            content = f"{as_dot(self._boxes) if suffix in _SOURCES else self}\n".encode()
            if suffix in _PICTURES:
                target = target.with_name(f"{target.name}.txt")
                logger.warning(
                    "%s needs Graphviz (apt, brew or conda install graphviz), so the text form "
                    "goes to %s.",
                    path,
                    target,
                )
        with atomic_write(target) as stream:
            stream.write(content)
        return target

    def __repr__(self) -> str:
        return as_text(self._boxes)

    def _repr_svg_(self) -> str | None:
        """A notebook that gets None shows the text."""
        picture = self._drawn("svg")
        return None if picture is None else picture.decode()

    def _drawn(self, form: str) -> bytes | None:
        if (program := shutil.which("dot")) is None:
            return None
        source = as_dot(self._boxes).encode()
        ran = subprocess.run([program, f"-T{form}"], input=source, capture_output=True)
        if ran.returncode:
            raise FormatError(
                f"Graphviz could not draw the network: {ran.stderr.decode(errors='replace')[:300]}"
                " Save it as .txt or .dot instead."
            )
        return ran.stdout


def plot_network(
    net: Session | Symbol | Sequence[Symbol],
    data: Mapping[str, Sequence[int]] | None = None,
    *,
    fixed_params: Iterable[str] | None = None,
) -> NetworkPlot:
    """Draws a network's layers, with their shapes and which of them are fixed.

    `data` and `fixed_params` are as in `Config`; a session's own apply unless they are given.
    A symbol without `data` is drawn without shapes.
    """
    if isinstance(net, Session):
        graph = net._binding.graph
        data = net.config.data if data is None else data
        fixed_params = net.config.fixed_params if fixed_params is None else fixed_params
    else:
        graph = Graph.of(net)
    rules = [fixed_params] if isinstance(fixed_params, str) else fixed_params or ()
    fixed = match_rules("fixed_params", rules, graph.parameters)
    return NetworkPlot(boxes_of(graph, {} if data is None else _shapes(graph, data), fixed))


def _shapes(graph: Graph, data: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    if not isinstance(data, Mapping) or not set(graph.inputs) <= set(data):
        raise ConfigError(
            f"data: expected a shape, batch axis first, for each of the inputs "
            f"{list(graph.inputs)}, but got {data!r:.80}."
        )
    return graph.infer_shapes({name: tuple(data[name]) for name in graph.inputs})
