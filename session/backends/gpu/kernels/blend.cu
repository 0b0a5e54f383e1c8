// y = gate(relu(x0 * scale0 + x1 * scale1 + x2 * scale2 + shifts)), with sums by channel over y.
//
// That is batch norm with a residual sum and a ReLU, or any of their gradients, in one pass. An
// array is `pixels` rows of `packs` packs. A thread keeps to one column, so that its coefficients
// and sums stay in registers. What is absent is null, and y may be one of the inputs.

// Adds up the block's rows of threads, and writes one total for each of its channels.
__device__ inline void store_totals(double* totals, const double (&own)[WIDTH], int channels) {
    __shared__ double values[MOST_THREADS * WIDTH];
    int thread = threadIdx.y * blockDim.x + threadIdx.x, across = blockDim.x * WIDTH;
    __syncthreads();  // an earlier call may still be reading
    EACH_LANE values[thread * WIDTH + lane] = own[lane];
    __syncthreads();
    int channel = blockIdx.x * across + thread;
    if (thread < across && channel < channels) {
        double total = 0;
        for (unsigned row = 0; row < blockDim.y; ++row) total += values[row * across + thread];
        totals[channel] = total;
    }
}

// Each row of blocks writes two rows of `partials`: the sums of y and of y * y or, given `other`,
// of y and of y * (other - mean).
KERNEL blend(Pack* y,
             const Pack* x0, const float* scale0, const float* shift0,
             const Pack* x1, const float* scale1, const float* shift1,
             const Pack* x2, const float* scale2, const float* shift2,
             int relu, const Pack* gate,
             double* partials, const Pack* other, const float* mean,
             int pixels, int packs) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, count = 0;
    float first[WIDTH] = {}, second[WIDTH] = {}, centre[WIDTH] = {};
    if (column < packs) {
        float a[WIDTH], b[WIDTH], c[WIDTH], shift[WIDTH];
        EACH_LANE {
            int channel = column * WIDTH + lane;
            a[lane] = scale0 ? scale0[channel] : 1;
            b[lane] = scale1 ? scale1[channel] : 1;
            c[lane] = scale2 ? scale2[channel] : 1;
            shift[lane] = (shift0 ? shift0[channel] : 0) + (shift1 ? shift1[channel] : 0) +
                          (shift2 ? shift2[channel] : 0);
            if (other) centre[lane] = mean[channel];
        }
        unsigned start = blockIdx.y * blockDim.y + threadIdx.y, stride = gridDim.y * blockDim.y;
        for (unsigned pixel = start; pixel < pixels; pixel += stride) {
            unsigned at = pixel * packs + column;
            float value[WIDTH];
            Pack pack = x0[at];
            EACH_LANE value[lane] = widened(pack.at[lane]) * a[lane] + shift[lane];
            if (x1) {
                pack = x1[at];
                EACH_LANE value[lane] += widened(pack.at[lane]) * b[lane];
            }
            if (x2) {
                pack = x2[at];
                EACH_LANE value[lane] += widened(pack.at[lane]) * c[lane];
            }
            if (relu) {
                // fmaxf would turn a NaN into 0, and hide that training has diverged.
                EACH_LANE value[lane] = value[lane] < 0 ? 0 : value[lane];
            }
            if (gate) {
                pack = gate[at];
                EACH_LANE value[lane] = widened(pack.at[lane]) > 0 ? value[lane] : 0;
            }
            Pack result;
            EACH_LANE result.at[lane] = rounded(value[lane]);
            if (other) {
                pack = other[at];
                EACH_LANE {
                    float stored = widened(result.at[lane]);
                    first[lane] += stored;
                    second[lane] += stored * (widened(pack.at[lane]) - centre[lane]);
                }
            } else if (partials) {
                // Measured from the thread's first value, or a large mean would swamp the variance.
                EACH_LANE {
                    if (count == 0) centre[lane] = widened(result.at[lane]);
                    float distance = widened(result.at[lane]) - centre[lane];
                    first[lane] += distance;
                    second[lane] += distance * distance;
                }
                ++count;
            }
            if (y) y[at] = result;
        }
    }
    if (!partials) return;
    double firsts[WIDTH], seconds[WIDTH];
    EACH_LANE {
        double origin = other ? 0 : centre[lane];
        firsts[lane] = first[lane] + count * origin;
        seconds[lane] = second[lane] + origin * (first[lane] + firsts[lane]);
    }
    int channels = packs * WIDTH;
    store_totals(partials + 2 * blockIdx.y * channels, firsts, channels);
    store_totals(partials + (2 * blockIdx.y + 1) * channels, seconds, channels);
}

KERNEL multiply(Pack* y, const Pack* a, const Pack* b, int size) {
    unsigned at = thread_index();
    if (at >= size) return;
    Pack left = a[at], right = b[at];
    EACH_LANE left.at[lane] = rounded(widened(left.at[lane]) * widened(right.at[lane]));
    y[at] = left;
}
