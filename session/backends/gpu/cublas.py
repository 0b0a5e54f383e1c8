"""Batches of matrix products, through CuPy's binding of cuBLAS."""

from collections.abc import Callable
from typing import Any

import numpy as np

from session.backends.gpu.numbers import BFLOAT16, FLOAT16
from session.backends.gpu.plans.plan import Product, View
from session.compiler.layout import OWN_TYPE, Array

_DATA_TYPES = {OWN_TYPE: "CUDA_R_32F", BFLOAT16: "CUDA_R_16BF", FLOAT16: "CUDA_R_16F"}


def bind_product(xp: Any, product: Product, find: Callable[[View], Array]) -> Callable[[], None]:
    """The call, on the current stream. CuPy refuses it while that stream is being captured.

    cuBLAS counts by columns, so it sees each array transposed, and is asked for c' = b' a'.
    """
    cublas, (count, rows, columns) = xp.cuda.cublas, product.c.shape

    def described(view: View) -> tuple[int, ...]:
        data_type = getattr(xp.cuda.runtime, _DATA_TYPES[view.number_type])
        return find(view).data.ptr, data_type, view.strides[1], view.strides[0]

    a, b, c = map(described, (product.a, product.b, product.c))
    on_a, on_b = (cublas.CUBLAS_OP_T if turn else cublas.CUBLAS_OP_N for turn in product.transposes)
    sizes = columns, rows, product.a.shape[1 if product.transposes[0] else 2]
    is_tf32 = product.tf32 and product.a.number_type == OWN_TYPE
    compute_type = cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if is_tf32 else cublas.CUBLAS_COMPUTE_32F
    alpha, beta = np.array(product.scale, np.float32), np.array(0, np.float32)

    def multiply() -> None:
        cublas.gemmStridedBatchedEx(
            xp.cuda.get_cublas_handle(),  # each thread has its own
            *(on_b, on_a, *sizes),
            *(alpha.ctypes.data, *b, *a),
            *(beta.ctypes.data, *c),
            *(count, compute_type, cublas.CUBLAS_GEMM_DEFAULT),
        )

    return multiply
