// As much of CUDA as the kernels use, for g++. Blocks run in turn. A block's threads are
// coroutines, each of which runs until its next barrier, so a run always repeats.
#include <setjmp.h>
#include <ucontext.h>

// Declared here, as <math.h> would take longer to compile than any of the kernels.
extern "C" float expf(float), logf(float), sqrtf(float), fabsf(float), fmaxf(float, float);
extern "C" float expm1f(float), log1pf(float), erff(float), tanhf(float), powf(float, float);
extern "C" double log(double), sqrt(double);

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx, blockDim, gridDim;

static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short to_float16(float x) {
    return __builtin_bit_cast(unsigned short, (_Float16)x);
}
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
static void atomicAdd(double* total, double x) { *total += x; }
static void atomicCAS(int* at, int expected, int x) { if (*at == expected) *at = x; }

namespace emulator {

const unsigned THREADS = 1024, STACK = 1 << 15;
static char stacks[THREADS][STACK];
static jmp_buf scheduler, threads[THREADS], *current;
static void (*body)(void**);
static void** arguments;
static bool waits, is_uneven, exists[THREADS];

// A context only starts a coroutine. Switching to one would cost a system call.
__attribute__((noinline)) static void pause() {
    if (!_setjmp(*current)) _longjmp(scheduler, 1);
}

static void live() {
    for (;;) body(arguments), pause();
}

static void become(unsigned thread) { threadIdx = {thread % blockDim.x, thread / blockDim.x, 0}; }

// Runs a thread until its next barrier or its end, and tells whether it was a barrier.
__attribute__((noinline)) static bool advance(unsigned thread) {
    current = &threads[thread];
    become(thread);
    waits = false;
    if (_setjmp(scheduler)) return waits;
    if (exists[thread]) _longjmp(*current, 1);
    exists[thread] = true;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {stacks[thread], 0, STACK};
    makecontext(&start, live, 0);
    return setcontext(&start);
}

static void run_block(bool backwards) {
    unsigned count = blockDim.x * blockDim.y;
    auto nth = [=](unsigned n) { return backwards ? count - 1 - n : n; };
    bool goes_on = advance(nth(0));
    if (!goes_on) {
        current = nullptr;
        for (unsigned n = 1; n < count; ++n) become(nth(n)), body(arguments);
        return;
    }
    for (unsigned n = 1; n < count; ++n) is_uneven |= !advance(nth(n));
    while (goes_on && !is_uneven) {
        goes_on = advance(nth(0));
        for (unsigned n = 1; n < count; ++n) is_uneven |= advance(nth(n)) != goes_on;
    }
}

}  // namespace emulator

static void __syncthreads() {
    using namespace emulator;
    if (!current) is_uneven = true;
    else waits = true, pause();
}

// Gives 1 if some threads of a block missed a barrier. Every other block runs its threads
// backwards, so that a kernel that counts on their order goes wrong.
extern "C" int launch(void (*kernel)(void**), void** values, const unsigned* sizes) {
    using namespace emulator;
    body = kernel, arguments = values, is_uneven = false;
    gridDim = {sizes[0], sizes[1], 1}, blockDim = {sizes[2], sizes[3], 1};
    for (unsigned y = 0; y < gridDim.y; ++y) {
        for (unsigned x = 0; x < gridDim.x; ++x) blockIdx = {x, y, 0}, run_block((x + y) % 2);
    }
    if (is_uneven) for (bool& thread : exists) thread = false;  // some are stuck at a barrier
    return is_uneven;
}

// Arguments arrive as CUDA's do: an address for each, read as the type that the kernel declares.
template <class... T>
static void unpack(void (*kernel)(T...), void** values) {
    auto call = [&]<int... I>() { kernel(*static_cast<T*>(values[I])...); };
    call.template operator()<__integer_pack(int(sizeof...(T)))...>();
}

template <class... T>
static void measure(void (*)(T...), int* sizes) {
    ((*sizes++ = sizeof(T)), ...);
}

#define ENTRY(name) \
    extern "C" void call_##name(void** values) { unpack(name, values); } \
    extern "C" void sizes_##name(int* sizes) { measure(name, sizes); }
