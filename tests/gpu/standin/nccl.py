"""NCCL for the devices of one process. A call outside a group, which would hang, is an error."""

import ctypes

import numpy as np

from tests.gpu.standin.cupy import noted
from tests.gpu.standin.machine import machine

available = True
NCCL_FLOAT32, NCCL_SUM = 7, 0
_groups = []


class NcclError(RuntimeError):
    pass


@noted("cuda.nccl.get_unique_id")
def get_unique_id():
    return b"unique"


@noted("cuda.nccl.groupStart")
def groupStart():
    _groups.append([])


@noted("cuda.nccl.groupEnd")
def groupEnd():
    calls = _groups.pop()
    ranks = [communicator.rank for communicator, _ in calls]
    assert all(ranks == list(range(communicator.size)) for communicator, _ in calls)
    assert len({communicator.device for communicator, _ in calls}) == len(calls)
    if buffers := [buffer for _, buffer in calls if buffer is not None]:
        machine.launches["allReduce"] += 1
        total = np.sum(buffers, axis=0)
        for buffer in buffers:
            buffer[...] = total


class NcclCommunicator:
    @noted("cuda.nccl.NcclCommunicator")
    def __init__(self, size, identity, rank):
        assert identity == b"unique"
        self.size, self.rank, self.device = size, rank, machine.device
        _groups[-1].append((self, None))

    @noted("cuda.nccl.NcclCommunicator.allReduce")
    def allReduce(self, source, target, count, kind, operation, stream):
        assert (source, kind, operation) == (target, NCCL_FLOAT32, NCCL_SUM)
        assert (self.device, stream) == (machine.device, machine.stream.ptr)
        buffer = np.ctypeslib.as_array((ctypes.c_float * count).from_address(source))
        _groups[-1].append((self, buffer))
