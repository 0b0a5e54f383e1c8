// The start of every module. `In`, `Out` and `Other` are the number types of a kernel's arrays, and
// WIDTH is how many channels a thread moves at once. All arithmetic is in float32 or wider.
//
// The tests also compile these sources for the CPU. So they use no header and no warp shuffle, and
// every thread of a block reaches each of its barriers.

#define KERNEL extern "C" __global__ void
#define MOST_THREADS 256
#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < WIDTH; ++lane)

struct Bfloat16 {
    unsigned short bits;
};

struct Float16 {
    unsigned short bits;
};

#ifdef __CUDACC__
__device__ inline float from_float16(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

__device__ inline unsigned short to_float16(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

__device__ inline float widened(float x) { return x; }
__device__ inline float widened(Bfloat16 x) { return __uint_as_float((unsigned)x.bits << 16); }
__device__ inline float widened(Float16 x) { return from_float16(x.bits); }

// These round to the nearest, with ties to even.
__device__ inline void store(float& y, float x) { y = x; }
__device__ inline void store(Float16& y, float x) { y.bits = to_float16(x); }
__device__ inline void store(Bfloat16& y, float x) {
    unsigned bits = __float_as_uint(x);
    // Rounding a NaN could carry it over into an infinity or zero.
    y.bits = x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// One instruction moves 16 bytes at most.
template <class T>
struct alignas(WIDTH * sizeof(T) < 16 ? WIDTH * sizeof(T) : 16) Pack {
    T at[WIDTH];
};

// For kernels with a thread for each item. Their arrays have fewer than 2^31 elements.
__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Joins one value from each thread in a row of the block, in a fixed order, for all of that row.
template <class T, class Join>
__device__ T over_row(T value, Join join) {
    __shared__ T values[MOST_THREADS];
    T* row = values + threadIdx.y * blockDim.x;
    __syncthreads();  // an earlier call may still be reading
    row[threadIdx.x] = value;
    __syncthreads();
    T result = row[0];
    for (unsigned other = 1; other < blockDim.x; ++other) result = join(result, row[other]);
    return result;
}

template <class T>
__device__ T row_sum(T value) {
    return over_row(value, [](T a, T b) { return a + b; });
}
