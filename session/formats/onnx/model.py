"""An ONNX model under construction. This is the only module that imports the `onnx` package."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from session.errors import FormatError
from session.formats.symbol_json.document import Names

#: Stands in a shape for an axis that grows with the batch.
BATCH = -1
#: An input's or output's axes: each has a size, a name, or neither.
Axes = list[int | str | None]
# Old enough for the runtimes that people ship with; the newest that `onnx` knows is not.
OPSET = 17
_IR_VERSION = 8
MAX_BYTES = (2 << 30) - (16 << 20)  # Protocol Buffers' limit, less room for the nodes


def require_onnx() -> None:
    """Says how to install the `onnx` package where it is missing."""
    if find_spec("onnx") is None:
        raise FormatError(
            "Writing ONNX needs the onnx package. In fei-session's folder, run: "
            'pip install ".[onnx]"'
        )


class Model:
    """Collects nodes and constants. `reserved` names are given out only to those who own them."""

    def __init__(self, reserved: Iterable[str], inputs: Mapping[str, Axes]) -> None:
        self._names = Names(reserved)
        self._nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self._constants: dict[str, NDArray[Any]] = {}
        self._inputs = inputs
        self._outputs: dict[str, Axes] = {}

    def add_output(self, name: str, value: str, shape: Axes) -> None:
        if value != name or value in self._inputs or value in self._outputs:
            value = self.apply("Identity", value, stem=name)
        self._outputs[value] = shape

    def add_constant(self, name: str, value: ArrayLike) -> str:
        """Stores whole numbers as int64 and all others as float32."""
        array = np.asarray(value)
        self._constants[name] = np.asarray(array, "int64" if array.dtype.kind == "i" else "float32")
        return name

    def apply(self, op: str, *inputs: str | ArrayLike, stem: str, **attributes: Any) -> str:
        """Adds a node and gives its result's name. An input is a value's name, or a constant."""
        names = [
            value
            if isinstance(value, str)
            else self.add_constant(self._names.fresh(f"{stem}.constant"), value)
            for value in inputs
        ]
        self._nodes.append((op, names, self._names.fresh(stem), attributes))
        return self._nodes[-1][2]

    def name_last(self, name: str) -> str:
        """Gives the newest node's result one of the reserved names."""
        op, inputs, _, attributes = self._nodes[-1]
        self._nodes[-1] = (op, inputs, name, attributes)
        return name

    def encode(self, metadata: Mapping[str, str], target: str) -> bytes:
        from onnx import TensorProto, helper, numpy_helper

        size = sum(array.nbytes for array in self._constants.values())
        if size > MAX_BYTES:
            raise FormatError(
                f"{target}: the weights take {size:,} bytes, and one ONNX file holds "
                f"{MAX_BYTES:,}. Export to another format."
            )

        def declared(name: str, shape: Axes) -> Any:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        inputs = [declared(name, shape) for name, shape in self._inputs.items()]
        outputs = [declared(name, shape) for name, shape in self._outputs.items()]
        nodes = [
            helper.make_node(op, sources, [result], name=result, **attributes)
            for op, sources, result, attributes in self._nodes
        ]
        constants = [numpy_helper.from_array(array, key) for key, array in self._constants.items()]
        model = helper.make_model(
            helper.make_graph(nodes, "network", inputs, outputs, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="fei-session",
        )
        helper.set_model_props(model, {_as_utf8(k): _as_utf8(v) for k, v in metadata.items()})
        encoded: bytes = model.SerializeToString()
        return encoded


def _as_utf8(text: str) -> str:
    # A file name in another encoding reaches Python with halves of surrogate pairs in it.
    return text.encode(errors="backslashreplace").decode()
