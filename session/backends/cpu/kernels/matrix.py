"""Products of computed matrices. Blocks of both are packed into scratch for the register tile."""

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.copy import copy_run
from session.backends.cpu.kernels.filters import transpose_vectors
from session.backends.cpu.kernels.prefetch import clear
from session.backends.cpu.kernels.product import Product, multiply
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled
from session.backends.cpu.native.simd import as_longs, load, local_vectors, store
from session.backends.cpu.native.structs import Floats, Longs, Struct

_Pair = tuple[int, int]


@compiled
def pack(source: Floats, shape: _Pair, strides: _Pair, target: Floats, pitch: int) -> None:
    """Copies a matrix into row order. The target has room for whole vectors, down and across."""
    (rows, columns), (down, across) = shape, strides
    if across == 1:
        for row in range(rows):
            for at in range(0, columns, LANES):
                store(target, row * pitch + at, load(source, row * down + at))
    elif down == 1:
        block = local_vectors()
        for left in range(0, columns, LANES):
            for top in range(0, rows, LANES):
                for lane in range(LANES):
                    column = min(left + lane, columns - 1)
                    store(block, lane * LANES, load(source, column * across + top))
                transpose_vectors(block, block)
                for lane in range(LANES):
                    store(target, (top + lane) * pitch + left, load(block, lane * LANES))
    else:
        for row in range(rows):
            for column in range(columns):
                target[row * pitch + column] = source[row * down + column * across]


class MatMulJob(Struct):
    a: Floats
    b: Floats
    output: Floats
    #: Where each pair of matrices starts in a and in b.
    starts: Longs
    rows: int
    depth: int
    columns: int
    a_down: int
    a_across: int
    b_down: int
    b_across: int
    #: A task is one block of one result.
    block_rows: int
    block_columns: int
    product: Product
    #: The packed blocks' places in scratch. Those of b and the result have the same pitch.
    a_block: int
    a_pitch: int
    b_block: int
    c_block: int
    pitch: int


@Kernel
def matmul(job: MatMulJob, task: int, scratch: Floats) -> None:
    task, left = divmod(task, -(-job.columns // job.block_columns))
    matrix, top = divmod(task, -(-job.rows // job.block_rows))
    top, left = top * job.block_rows, left * job.block_columns
    rows, columns = min(job.block_rows, job.rows - top), min(job.block_columns, job.columns - left)
    a, b, c = scratch + job.a_block, scratch + job.b_block, scratch + job.c_block
    source = job.a + (job.starts[2 * matrix] + top * job.a_down)
    pack(source, (rows, job.depth), (job.a_down, job.a_across), a, job.a_pitch)
    source = job.b + (job.starts[2 * matrix + 1] + left * job.b_across)
    pack(source, (job.depth, columns), (job.b_down, job.b_across), b, job.pitch)
    clear(as_longs(scratch))
    multiply(job.product, a, b, c, (0, -(-columns // LANES)), False, scratch)
    for row in range(rows):
        target = job.output + ((matrix * job.rows + top + row) * job.columns + left)
        copy_run(c + row * job.pitch, target, columns)
