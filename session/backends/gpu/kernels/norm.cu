// Batch norm's arithmetic on one number a channel. The equations are in graph/ops/norm.py.

// Adds up the `chunks` pairs of rows that `blend` wrote, and keeps the first `rows` of the pair.
// Given `count`, the number of values a channel, they become the mean and the biased variance.
KERNEL finish_sums(float* sums, const double* partials, int chunks, int channels, int rows,
                   int count) {
    __shared__ double firsts[MOST_THREADS], seconds[MOST_THREADS];
    int channel = thread_index(), thread = threadIdx.y * blockDim.x + threadIdx.x;
    double first = 0, second = 0;
    for (int chunk = threadIdx.y; chunk < chunks && channel < channels; chunk += blockDim.y) {
        first += partials[2 * chunk * channels + channel];
        second += partials[(2 * chunk + 1) * channels + channel];
    }
    firsts[thread] = first;
    seconds[thread] = second;
    __syncthreads();
    if (threadIdx.y > 0 || channel >= channels) return;
    for (unsigned row = 1; row < blockDim.y; ++row) {
        first += firsts[row * blockDim.x + thread];
        second += seconds[row * blockDim.x + thread];
    }
    if (count) {
        first /= count;
        second = second / count - first * first;
        if (second < 0) second = 0;
        if (second > 3.4e38) second = sqrtf(-1);  // NaN: see Moments
    }
    sums[channel] = first;
    if (rows > 1) sums[channels + channel] = second;
}

// `gamma` is null where it counts as 1.
KERNEL norm_coefficients(float* table, const float* mean, const float* variance, const float* gamma,
                         const float* beta, float eps, int channels) {
    int channel = thread_index();
    if (channel >= channels) return;
    float inverse = 1 / sqrtf(variance[channel] + eps);
    float scale = gamma ? gamma[channel] * inverse : inverse;
    table[channel] = scale;
    table[channels + channel] = beta[channel] - mean[channel] * scale;
    table[2 * channels + channel] = inverse;
}

KERNEL norm_gradient_coefficients(float* table, const float* sums, const float* mean,
                                  const float* coefficients, float count, int channels) {
    int channel = thread_index();
    if (channel >= channels) return;
    float scale = coefficients[channel], inverse = coefficients[2 * channels + channel];
    float dgamma = sums[channels + channel] * inverse;
    float slope = -scale * inverse * dgamma / count;
    table[channel] = dgamma;
    table[channels + channel] = slope;
    table[2 * channels + channel] = -scale * sums[channel] / count - slope * mean[channel];
}

KERNEL moving_average(float* moved, const float* running, const float* batch, float momentum,
                      float rest, int channels, const int* halted) {
    int channel = thread_index();
    if (channel >= channels || *halted) return;
    moved[channel] = momentum * running[channel] + rest * batch[channel];
}
