"""The one parallel entry point: the loop in which each thread works through a list of launches.

Threads claim tasks as they come free. A task's result does not depend on which thread ran it, so a
run repeats bit for bit, and a thread that the system has paused holds up only its own task.
"""

from llvmlite import ir

from session.backends.cpu.host import is_arm, is_x86
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import Builder, call_llvm, on_stack, primitive
from session.backends.cpu.native.structs import Floats, Longs

#: Each launch's two counters get a cache line to themselves.
COUNTER_STRIDE = 8
_SPINS_BEFORE_YIELDING = 200
_FLUSH_DENORMALS = 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits
_I32, _I64, _VOID = ir.IntType(32), ir.IntType(64), ir.VoidType()
_BYTES = ir.IntType(8).as_pointer()


@primitive
def _increment(builder: Builder, counter: Longs) -> int:
    """Adds 1 atomically, and gives the value before."""
    return builder.atomic_rmw("add", counter, _I64(1), "acq_rel")


@primitive
def _current(builder: Builder, counter: Longs) -> int:
    return builder.load_atomic(counter, "acquire", 8)


@primitive
def _call_kernel(builder: Builder, address: int, job: int, task: int, scratch: Floats) -> None:
    kind = ir.FunctionType(_VOID, [_BYTES, _I64, _I32.as_pointer()])
    arguments = [builder.inttoptr(job, _BYTES), task, builder.bitcast(scratch, _I32.as_pointer())]
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@primitive
def _call(builder: Builder, address: int) -> None:
    builder.call(builder.inttoptr(address, ir.FunctionType(_I32, []).as_pointer()), [])


@primitive
def _pause(builder: Builder) -> None:
    if is_x86():
        call_llvm(builder, "llvm.x86.sse2.pause", _VOID)
    elif is_arm():  # most Arm cores ignore YIELD, while ISB takes about as long as x86's PAUSE
        call_llvm(builder, "llvm.aarch64.isb", _VOID, _I32(15))


@primitive
def _float_mode(builder: Builder) -> int:
    """This thread's MXCSR. Arm cores handle denormals at full speed, and need no such setting."""
    builder.store(_I32(0), slot := on_stack(builder, _I32))
    if is_x86():
        call_llvm(builder, "llvm.x86.sse.stmxcsr", _VOID, builder.bitcast(slot, _BYTES))
    return builder.zext(builder.load(slot), _I64)


@primitive
def _set_float_mode(builder: Builder, mode: int) -> None:
    if is_x86():
        builder.store(builder.trunc(mode, _I32), slot := on_stack(builder, _I32))
        call_llvm(builder, "llvm.x86.sse.ldmxcsr", _VOID, builder.bitcast(slot, _BYTES))


@Kernel
def dispatch(launches: Longs, count: int, counters: Longs, scratch: Floats, give_way: int) -> None:
    """`launches` has (kernel, job, tasks) for each, and `give_way` is the system's thread yield."""
    mode = _float_mode()
    _set_float_mode(mode | _FLUSH_DENORMALS)
    for index in range(count):
        kernel, job, tasks = launches[3 * index], launches[3 * index + 1], launches[3 * index + 2]
        claimed = counters + index * COUNTER_STRIDE
        finished = claimed + 1
        task = _increment(claimed)
        while task < tasks:
            _call_kernel(kernel, job, task, scratch)
            _increment(finished)
            task = _increment(claimed)
        spins = 0
        while _current(finished) < tasks:
            spins += 1
            if spins < _SPINS_BEFORE_YIELDING:
                _pause()
            else:
                _call(give_way)
    _set_float_mode(mode)
