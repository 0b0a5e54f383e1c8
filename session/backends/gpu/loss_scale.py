"""Dynamic loss scaling, which keeps the gradients within the narrow range of float16.

The backward phase works on gradients times the scale, and ends by dividing it out. If they have
overflowed, the scale halves and the update is skipped. After a run of sound passes it doubles.
All of that is decided on the device, so the host does not wait.
"""

from collections.abc import Callable

import numpy as np

from session.backends.base import Memory
from session.backends.gpu.device import Device
from session.backends.gpu.finite_check import flagging, flagging_term
from session.backends.gpu.launch import Launch
from session.backends.gpu.sources import UPDATE, Module
from session.compiler.layout import Array
from session.graph.op import Term

#: The loss is summed over the batch, so at 128 samples this is 16,384 times the mean loss.
FIRST_SCALE = 128.0
_LEAST_SCALE, _MOST_SCALE, _PATIENCE = 2.0**-8, 2.0**20, 200
#: By then even the least scale has been tried. The next update goes ahead, and divergence shows.
MOST_SKIPPED = 32


class LossScale:
    """One replica's. `overflows` counts the updates in a row whose gradient was not finite."""

    def __init__(self, device: Device, halted: Array) -> None:
        self._device, self._halted = device, halted
        with device.active():
            self.scale = device.xp.asarray(np.array([FIRST_SCALE], np.float32))
            self.overflows = device.xp.zeros(1, np.int32)
            self._overflowed = device.xp.zeros(1, np.int32)
            self._sound_passes = device.xp.zeros(1, np.int32)

    def giving(self, memory: Memory, term: Term) -> Callable[[], None]:
        """The call that writes the scale into a program's `term`."""
        arguments = {"y": memory.flat(term), "x": self.scale, "size": 1, "channels": 1, "area": 1}
        return Launch.each(1, Module("layout"), "to_channels_last", **arguments).bind(self._device)

    def removing(self, memory: Memory) -> list[Callable[[], None]]:
        """The calls that end the backward phase."""
        gradients, launches = memory.spaces["gradients"], []
        if size := gradients.size // UPDATE.width:
            arguments = {"gradients": gradients, "scale": self.scale, "size": size}
            launches.append(Launch.each(size, UPDATE, "unscale", **arguments))
            launches.append(flagging(self._overflowed, 1, gradients))
        for term in memory.program.input_gradients.values():
            launches.append(flagging_term(self._overflowed, 1, memory, term))
        arguments = {"scale": self.scale, "overflowed": self._overflowed, "halted": self._halted}
        arguments |= {"sound_passes": self._sound_passes, "patience": _PATIENCE}
        arguments |= {"least": _LEAST_SCALE, "most": _MOST_SCALE}
        launches.append(Launch(UPDATE, "adapt_scale", (1,), (1,), arguments))
        return [launch.bind(self._device) for launch in launches]
