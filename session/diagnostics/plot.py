"""Pictures of networks."""

import html
import logging
import math
import shutil
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from session.base.patterns import match_rules
from session.base.records import record
from session.errors import ConfigError, FormatError
from session.formats.atomic import atomic_write
from session.graph.op import Constant, Op, Shape, Variable
from session.graph.ops.activation import Activation, Prelu, Relu
from session.graph.ops.dropout import Dropout
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import Loss
from session.graph.ops.norm import BatchNorm
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.symbol import Graph, Symbol
from session.models.session import Session, engine_of
from session.weights.stored import PathLike

logger = logging.getLogger(__name__)

_PICTURES = (".svg", ".png", ".pdf")
_SOURCES = (".dot", ".gv")
_COLOURS = (
    (Variable, "#ffffff"),
    (Conv | Dense, "#bcd8f5"),
    (BatchNorm, "#dccff2"),
    (Relu | Activation | Prelu, "#fdf0bd"),
    (Pool | GlobalPool, "#c6e9cf"),
    (Loss, "#f8c9c0"),
)
_OTHER_COLOUR, _FIXED_COLOUR = "#fbe0c4", "#dddddd"


@record
class Box:
    """An input, a label or a layer. Parameters are part of their layer's box.

    Attributes:
        shape: That of its output, as text; empty if unknown.
        weights: How many values it can learn, as text; empty if none or unknown.
        fixed: "fixed" if all of its parameters are, the roles of those that are, or empty.
    """

    name: str
    op: Op
    kind: str
    sources: tuple[str, ...]
    shape: str
    weights: str
    fixed: str


def _box(graph: Graph, node: Symbol, shapes: Mapping[str, Shape], fixed: Collection[str]) -> Box:
    own = {x.name: graph.parameters[x.name] for x in node.inputs if x.name in graph.parameters}
    roles = [use.slot or use.role for name, use in own.items() if name in fixed]
    learnt = [name for name, use in own.items() if not use.is_statistic and name in shapes]
    variable = "input" if node.name in graph.inputs else "label"
    variable = "constant" if isinstance(node.op, Constant) else variable
    return Box(
        name=node.name,
        op=node.op,
        kind=variable if isinstance(node.op, Variable) else _described(node.op),
        sources=tuple(source.name for source in node.inputs if source.name not in own),
        shape=_by(shapes.get(node.name, ())),
        weights=f"{sum(math.prod(shapes[name]) for name in learnt):,}" if learnt else "",
        fixed="fixed" + (f" {', '.join(roles)}" if len(roles) < len(own) else "") if roles else "",
    )


def _described(op: Op) -> str:
    if isinstance(op, Conv | Pool):
        details = [f"{op.kind} {_by(op.kernel)}"]
        details += [f"{op.filters} filters"] if isinstance(op, Conv) else []
        details += [f"stride {_by(tuple(dict.fromkeys(op.stride)))}"] if max(op.stride) > 1 else []
        details += [f"{op.groups} groups"] if isinstance(op, Conv) and op.groups > 1 else []
        return ", ".join(details)
    if isinstance(op, Dense):
        return f"{op.kind} {op.units}"
    return f"{op.kind} {op.rate:g}" if isinstance(op, Dropout) else op.kind


def _by(shape: Shape) -> str:
    return "x".join(map(str, shape))


def as_text(boxes: Sequence[Box]) -> str:
    """A row for each box. `from` is blank where a layer reads just the row above."""
    rows: list[Sequence[str]] = [("layer", "kind", "output", "weights", "from", "state")]
    for above, box in zip([None, *boxes], boxes, strict=False):
        sources = "" if above and box.sources == (above.name,) else ", ".join(box.sources)
        cells = (box.name, box.kind, box.shape, box.weights, sources, box.fixed)
        rows.append([_printable(cell) for cell in cells])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def as_dot(boxes: Sequence[Box]) -> str:
    """Nodes are numbered, so that a name appears only inside an escaped label."""
    numbers = {box.name: number for number, box in enumerate(boxes)}
    lines = [
        'graph [ranksep=0.25, pad=0.2, bgcolor="white"]',
        'node [fontname="Helvetica", fontsize=11, color="#555555", margin="0.15,0.06"]',
        'edge [color="#555555", arrowsize=0.7]',
    ]
    for number, box in enumerate(boxes):
        lines.append(f"n{number} [{_looks(box)}, label=<{_label(box)}>]")
        lines += [f"n{numbers[source]} -> n{number}" for source in box.sources]
    return "digraph network {\n" + "".join(f"  {line}\n" for line in lines) + "}"


def _looks(box: Box) -> str:
    colours = (colour for kinds, colour in _COLOURS if isinstance(box.op, kinds))
    colour = _FIXED_COLOUR if box.fixed == "fixed" else next(colours, _OTHER_COLOUR)
    shape = "ellipse" if isinstance(box.op, Variable) else "box"
    style = "rounded,filled,dashed" if box.fixed else "rounded,filled"
    return f'shape={shape}, style="{style}", fillcolor="{colour}"'


def _label(box: Box) -> str:
    # Graphviz expands \N and its like in any label.
    name = html.escape(_printable(box.name)).replace("\\", "\\\\")
    lines = [f"<b>{name}</b>", box.kind, box.shape, box.fixed and f"<i>{box.fixed}</i>"]
    return "<br/>".join(filter(None, lines))


def _printable(text: str) -> str:
    """Names come from other people's files."""
    return text if text.isprintable() else ascii(text)[1:-1]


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
        graph = engine_of(net).binding.graph
        data = net.config.data if data is None else data
        fixed_params = net.config.fixed_params if fixed_params is None else fixed_params
    else:
        graph = Graph.of(net)
    rules = [fixed_params] if isinstance(fixed_params, str) else fixed_params or ()
    fixed = match_rules("fixed_params", rules, graph.parameters)
    shapes = {} if data is None else _shapes(graph, data)
    nodes = (node for node in graph.nodes if node.name not in graph.parameters)
    return NetworkPlot([_box(graph, node, shapes, fixed) for node in nodes])


def _shapes(graph: Graph, data: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    if not isinstance(data, Mapping) or not set(graph.inputs) <= set(data):
        raise ConfigError(
            f"data: expected a shape, batch axis first, for each of the inputs "
            f"{list(graph.inputs)}, but got {data!r:.80}."
        )
    return graph.infer_shapes({name: tuple(data[name]) for name in graph.inputs})
