// y = a blend of the inputs, with sums by channel over y. blends.py writes the lines left open.
//
// That is batch norm with a residual sum and an activation, or any of their gradients, in one pass.
// An array is `pixels` rows of `packs` packs, and a sample has `period` rows. A thread keeps to one
// column, so that its coefficients and sums stay in registers. What is absent is null, and y may be
// one of the inputs.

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
KERNEL blend(Pack<Out>* y, $inputs double* partials, const Pack<Other>* other, const float* mean,
             int pixels, int period, int packs) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, channels = packs * WIDTH, count = 0;
    float first[WIDTH] = {}, second[WIDTH] = {}, centre[WIDTH] = {};
    if (column < packs) {
        $held
        if (other) {
            EACH_LANE centre[lane] = mean[column * WIDTH + lane];
        }
        unsigned start = blockIdx.y * blockDim.y + threadIdx.y, stride = gridDim.y * blockDim.y;
        for (unsigned pixel = start; pixel < pixels; pixel += stride) {
            unsigned at = pixel * packs + column;
            $loads
            Pack<Out> result;
            EACH_LANE {
                $formula
                store(result.at[lane], value);
            }
            if (other) {
                Pack<Other> pack = other[at];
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
    store_totals(partials + 2 * blockIdx.y * channels, firsts, channels);
    store_totals(partials + (2 * blockIdx.y + 1) * channels, seconds, channels);
}
