"""The one parallel entry point: the loop in which each thread works through a list of launches.

Threads claim tasks as they come free. A task's result does not depend on which thread ran it, so a
run repeats bit for bit, and a thread that the system has paused holds up only its own task.
Every other thread claims from the last task down. So each tends to meet the same weights as in the
last run, and the same pixels as in the last layer, which are still in its cache.

Waking a thread takes as long as a small network does. So after a run a worker listens at its
mailbox for a moment, where it can be offered the next with no help from Python or the system.
"""

from llvmlite import ir

from session.backends.cpu.host import is_arm, is_x86
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import Builder, call_llvm, inlined, on_stack, primitive
from session.backends.cpu.native.simd import as_longs, floats_at
from session.backends.cpu.native.structs import Longs

#: A run has a row for each launch, and then one of zeros. A row is as long as a cache line.
#: Its sequels are the launches of one task that follow it. Whoever finishes it runs them too.
KERNEL, JOB, TASKS, SEQUELS, CLAIMED, FINISHED = range(6)
ROW = 8
#: A mailbox is such a row too. Its state is one of these two, or the address of a run.
#: It also notes whether the last offer was taken, the last run that was refused, and at which end
#: of a launch its thread claims tasks.
STATE, SCRATCH, HAS_TAKEN, _REFUSED, FROM_END = range(5)
_AWAY, _LISTENING = range(2)
_HALF = 1 << 32
_SPINS_BEFORE_YIELDING = 200
_FLUSH_DENORMALS = 0x8040  # MXCSR's flush-to-zero and denormals-are-zero bits
_I32, _I64, _VOID = ir.IntType(32), ir.IntType(64), ir.VoidType()
_BYTES = ir.IntType(8).as_pointer()


@primitive
def _add(builder: Builder, counter: Longs, amount: int) -> int:
    """Adds atomically, and gives the value before."""
    return builder.atomic_rmw("add", counter, amount, "acq_rel")


@primitive
def _current(builder: Builder, counter: Longs) -> int:
    return builder.load_atomic(counter, "acquire", 8)


@primitive
def _swap_if(builder: Builder, word: Longs, expected: int, value: int) -> int:
    """Stores `value` atomically if the word is as `expected`, and gives what it was."""
    return builder.extract_value(builder.cmpxchg(word, expected, value, "acq_rel", "acquire"), 0)


@primitive
def _call_kernel(builder: Builder, address: int, job: int, task: int, scratch: int) -> None:
    kind = ir.FunctionType(_VOID, [_BYTES, _I64, _BYTES])
    arguments = [builder.inttoptr(job, _BYTES), task, builder.inttoptr(scratch, _BYTES)]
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


@inlined
def _wait(spins: int, give_way: int) -> int:
    if spins < _SPINS_BEFORE_YIELDING:
        _pause()
    else:
        _call(give_way)
    return spins + 1


@inlined
def _claim(launch: Longs, tasks: int, from_end: int) -> int:
    """A task, or else `tasks`. The counter's halves count the claims at either end."""
    before = _add(launch + CLAIMED, _HALF if from_end else 1)
    first, last = before % _HALF, tasks - 1 - before // _HALF
    return tasks if first > last else last if from_end else first


@inlined
def _work_through(launch: Longs, scratch: int, from_end: int, give_way: int) -> None:
    while launch[KERNEL]:
        kernel, job, tasks, sequels = launch[KERNEL], launch[JOB], launch[TASKS], launch[SEQUELS]
        task, spins = _claim(launch, tasks, from_end), 0
        while task < tasks:
            _call_kernel(kernel, job, task, scratch)
            if _add(launch + FINISHED, 1) == tasks - 1 and sequels:
                for row in range(ROW, (1 + sequels) * ROW, ROW):
                    _call_kernel(launch[row + KERNEL], launch[row + JOB], 0, scratch)
                _add(launch + FINISHED, 1)
            task = _claim(launch, tasks, from_end)
        while _current(launch + FINISHED) < tasks + min(sequels, 1):
            spins = _wait(spins, give_way)
        launch = launch + (1 + sequels) * ROW


@Kernel
def dispatch(run: int, mailbox: Longs, patience: int, give_way: int) -> None:
    """Works on a run, and on each that is offered within `patience` spins of the last.

    A run that it has refused waits in Python, so then it returns. `give_way` is the system's
    thread yield.
    """
    mode, first = _float_mode(), run
    _set_float_mode(mode | _FLUSH_DENORMALS)
    while True:
        _work_through(as_longs(floats_at(run)), mailbox[SCRATCH], mailbox[FROM_END], give_way)
        _swap_if(mailbox + STATE, _AWAY, _LISTENING)
        spins = 0
        while spins < patience and _current(mailbox + STATE) == _LISTENING:
            spins = _wait(spins, give_way) if _current(mailbox + _REFUSED) == first else patience
        run = _swap_if(mailbox + STATE, _LISTENING, _AWAY)
        if run == _LISTENING:
            break
        mailbox[STATE] = _AWAY
    _set_float_mode(mode)


@Kernel
def offer(run: int, mailboxes: Longs, threads: int) -> None:
    """Gives a run to the workers that listen, and notes which did. The caller has mailbox 0."""
    for worker in range(1, threads):
        mailbox = mailboxes + worker * ROW
        mailbox[HAS_TAKEN] = _swap_if(mailbox + STATE, _LISTENING, run) == _LISTENING
        if not mailbox[HAS_TAKEN]:
            mailbox[_REFUSED] = run
