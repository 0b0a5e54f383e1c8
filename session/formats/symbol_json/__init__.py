"""MXNet's symbol JSON: every era is read, and the last is written.

Our weights files of version 1 hold the same document. docs/mxnet.md lists operators and limits.
"""

import json
import logging
import os
from collections.abc import Sequence

from session.base.checks import require_path
from session.errors import FormatError
from session.formats.atomic import atomic_write
from session.formats.binary import check_size, read_bytes
from session.formats.symbol_json.decode import decode_symbol as decode_symbol
from session.formats.symbol_json.document import MAX_NESTING
from session.formats.symbol_json.to_mxnet import encode_symbol as encode_symbol
from session.graph.ops.loss import SoftmaxOutput
from session.graph.symbol import Graph, Symbol

MAX_FILE_BYTES = 64 << 20

logger = logging.getLogger(__name__)


def load_symbol(path: str | os.PathLike[str]) -> Symbol | list[Symbol]:
    """The network in an MXNet symbol file, with its own names: a list if it has several outputs."""
    require_path(path)
    outputs = read_graph(path).outputs
    return outputs[0] if len(outputs) == 1 else list(outputs)


def read_graph(path: str | os.PathLike[str]) -> Graph:
    """The graph in a symbol file."""
    encoded = read_bytes(path, MAX_FILE_BYTES, "symbol")
    try:
        # MXNet leaves most control characters in a string unescaped.
        document = json.loads(encoded, strict=False)
    except RecursionError:
        raise FormatError(f"{path}: is nested more than {MAX_NESTING} levels deep.") from None
    except ValueError as error:
        raise FormatError(
            f"{path}: is not JSON ({error}). Give a whole symbol file, such as PREFIX-symbol.json."
        ) from None
    return decode_symbol(document, str(path))


def save_symbol(net: Symbol | Graph | Sequence[Symbol], path: str | os.PathLike[str]) -> None:
    """Writes a network as a symbol file that MXNet 1.9.1 loads, and `load_symbol` reads back."""
    require_path(path)
    graph = Graph.of(net)
    # MXNet's parser knows no \u escape.
    encoded = json.dumps(encode_symbol(graph), indent=1, ensure_ascii=False).encode() + b"\n"
    check_size(path, len(encoded), MAX_FILE_BYTES, "symbol")
    with atomic_write(path) as stream:
        stream.write(encoded)
    for node in graph.nodes:
        if isinstance(node.op, SoftmaxOutput) and node.op.class_weights is not None:
            logger.warning("%s: MXNet would train %r without its class weights.", path, node.name)
