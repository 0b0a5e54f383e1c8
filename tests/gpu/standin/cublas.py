"""CuPy's binding of cuBLAS, for batches of products. Its matrices are stored by columns."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.gpu.standin.machine import machine
from tests.gpu.standin.numbers import BFLOAT16, FLOAT16, at, narrowed, widened, with_bits

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 77
CUBLAS_GEMM_DEFAULT = -1
DATA_TYPES = {"CUDA_R_32F": 0, "CUDA_R_16F": 2, "CUDA_R_16BF": 14}
_KINDS = {0: np.float32, 2: FLOAT16, 14: BFLOAT16}


def handle():
    return 1000 + machine.device


def _matrices(count, rows, columns, address, data_type, lead, stride):
    assert lead >= rows, "CUBLAS_STATUS_INVALID_VALUE"
    extent = (count - 1) * stride + (columns - 1) * lead + rows
    flat = at(address, extent, _KINDS[data_type])
    assert address % flat.itemsize == 0
    return as_strided(flat, (count, rows, columns), [n * flat.itemsize for n in (stride, 1, lead)])


def gemmStridedBatchedEx(given_handle, transa, transb, m, n, k, alpha, *rest):
    assert all(type(each) is int for each in (given_handle, transa, transb, m, n, k, alpha, *rest))
    a, b, beta, c, (count, compute_type, algorithm) = (
        rest[:4],
        rest[4:8],
        rest[8],
        rest[9:13],
        rest[13:],
    )
    machine.outside_capture("cuBLAS")
    assert given_handle == handle() and algorithm == CUBLAS_GEMM_DEFAULT
    is_tf32 = compute_type == CUBLAS_COMPUTE_32F_FAST_TF32
    assert compute_type == CUBLAS_COMPUTE_32F or (is_tf32 and a[1] == 0)
    assert a[1] == b[1] and c[1] in (0, a[1]), "CUBLAS_STATUS_NOT_SUPPORTED"
    assert machine.capability >= (8, 0) or not (is_tf32 or a[1] == 14)
    assert at(beta, 1, np.float32)[0] == 0

    def factor(operation, rows, columns, array):
        is_turned = operation == CUBLAS_OP_T
        stored = _matrices(count, *((columns, rows) if is_turned else (rows, columns)), *array)
        values = with_bits(widened(stored, _KINDS[array[1]]), 11 if is_tf32 else 24)
        return values.swapaxes(1, 2) if is_turned else values

    def multiply():
        with np.errstate(all="ignore"):
            product = factor(transa, m, k, a).astype(np.float64) @ factor(transb, k, n, b)
            product *= at(alpha, 1, np.float32)[0]
        _matrices(count, m, n, *c)[...] = narrowed(product, _KINDS[c[1]])

    machine.stream.issue("cublas", multiply)
