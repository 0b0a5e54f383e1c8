// The start of every module. BFLOAT16 picks the type of activations, and WIDTH how many channels a
// thread moves at once.
//
// The tests also compile these sources for the CPU. So they use no header, no warp shuffle and no
// half type, and every thread of a block reaches each of its barriers.

#define KERNEL extern "C" __global__ void
#define MOST_THREADS 256
#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < WIDTH; ++lane)

#if BFLOAT16
typedef unsigned short Element;

__device__ inline float widened(Element x) { return __uint_as_float((unsigned)x << 16); }

// To the nearest, with ties to even. Rounding a NaN could carry it over into an infinity or zero.
__device__ inline Element rounded(float x) {
    unsigned bits = __float_as_uint(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
#else
typedef float Element;

__device__ inline float widened(Element x) { return x; }
__device__ inline Element rounded(float x) { return x; }
#endif

struct alignas(WIDTH * sizeof(Element)) Pack {
    Element at[WIDTH];
};

// For kernels with a thread for each item. Their arrays have fewer than 2^31 elements.
__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Joins one value from each thread of a one-dimensional block, in a fixed order, for all.
template <class T, class Join>
__device__ T over_block(T value, Join join) {
    __shared__ T values[MOST_THREADS];
    __syncthreads();  // an earlier call may still be reading
    values[threadIdx.x] = value;
    __syncthreads();
    T result = values[0];
    for (unsigned other = 1; other < blockDim.x; ++other) result = join(result, values[other]);
    return result;
}

template <class T>
__device__ T block_sum(T value) {
    return over_block(value, [](T a, T b) { return a + b; });
}
