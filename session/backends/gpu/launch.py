"""The one way to launch our kernels. CuPy checks no argument, so this checks all of them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from session.backends.gpu.device import Device
from session.backends.gpu.sources import Module, Parameter
from session.base.records import record

#: The threads of a block, which is MOST_THREADS in the sources.
THREADS = 256
WARP = 32
#: Kernels number elements in 32 bits.
MOST_ELEMENTS = 2**31 - 1

_NULL = np.uint64(0)


def blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@record
class Launch:
    """A kernel with its arguments by name. An array that is None or left out is a null pointer."""

    module: Module
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: Mapping[str, Any]

    @classmethod
    def each(cls, items: int, module: Module, kernel: str, /, **arguments: Any) -> Self:
        """With a thread for each of `items`."""
        return cls(module, kernel, (blocks(items, THREADS),), (THREADS,), arguments)

    def bind(self, device: Device, find: Callable[[Any], Any] = lambda x: x) -> Callable[[], None]:
        """The call. `find` gives the array on the device that an argument stands for."""
        parameters = self.module.kernels[self.kernel]
        if unknown := self.arguments.keys() - {parameter.name for parameter in parameters}:
            raise TypeError(f"{self.kernel} takes no {sorted(unknown)}")
        values = tuple(self._value(parameter, device, find) for parameter in parameters)
        function = device.function(self.module, self.kernel)
        return functools.partial(function, self.grid, self.block, values)

    def run(self, device: Device) -> None:
        self.bind(device)()

    def _value(self, parameter: Parameter, device: Device, find: Callable[[Any], Any]) -> Any:
        if parameter.alignment is None:
            return parameter.type(self.arguments[parameter.name])
        if (given := self.arguments.get(parameter.name)) is None:
            return _NULL
        array = find(given)
        if not (
            isinstance(array, device.xp.ndarray)
            and array.dtype == parameter.type
            and array.flags.c_contiguous
            and array.data.ptr % parameter.alignment == 0
            and array.device.id == device.index
        ):
            raise TypeError(
                f"{self.kernel}: {parameter.name} must be a contiguous array of "
                f"{parameter.type.__name__} on gpu:{device.index}, aligned to {parameter.alignment}"
            )
        return array
