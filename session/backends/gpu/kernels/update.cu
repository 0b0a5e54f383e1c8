// The optimizers of graph/ops/update.py over the whole flat buffer, in float32.

enum Rule { PLAIN, MOMENTUM, NESTEROV, ADAM, DECOUPLED_ADAM };

KERNEL sum_squares(double* partials, const float* values, long long size) {
    double total = 0;
    for (long long at = thread_index(); at < size; at += gridDim.x * blockDim.x) {
        total += (double)values[at] * values[at];
    }
    total = block_sum(total);
    if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

// One block, with a thread for each partial sum.
KERNEL shrink_to_norm(float* shrink, const double* partials, double limit) {
    double norm = sqrt(block_sum(partials[threadIdx.x]));
    if (threadIdx.x == 0) *shrink = norm > limit ? limit / norm : 1;
}

// Unlike fminf and fmaxf, this lets a NaN through.
__device__ inline float clipped(float x, float limit) {
    return x > limit ? limit : x < -limit ? -limit : x;
}

// A row of `segments` is (start, stop, lr, decay). They are in order, and hold whole packs.
KERNEL update(Pack* weights, const Pack* gradients, Pack* firsts, Pack* seconds,
              const double* segments, int count, int size, int rule,
              float scale, const float* shrink, float clip, float first_momentum, float first_rest,
              float second_momentum, float second_rest, float epsilon, const int* halted) {
    unsigned at = thread_index();
    if (at >= size || *halted) return;
    double element = (double)at * WIDTH;
    int low = 0;
    for (int high = count - 1; low < high;) {
        int middle = (low + high) / 2;
        if (element < segments[4 * middle + 1]) high = middle;
        else low = middle + 1;
    }
    const double* segment = segments + 4 * low;
    if (element < segment[0] || element >= segment[1]) return;
    float lr = segment[2], decay = segment[3];
    if (shrink) scale *= *shrink;

    Pack weight = weights[at], gradient = gradients[at], first = {}, second = {};
    if (firsts) first = firsts[at];
    if (seconds) second = seconds[at];
    EACH_LANE {
        float w = weight.at[lane], g = scale * gradient.at[lane], m = first.at[lane];
        if (rule < ADAM) {
            float descent = lr * (clipped(g, clip) + decay * w);
            m = first_momentum * m - descent;
            w += rule == NESTEROV ? first_momentum * m - descent : m;
        } else {
            g = clipped(rule == ADAM ? g + decay * w : g, clip);
            m = first_momentum * m + first_rest * g;
            second.at[lane] = second_momentum * second.at[lane] + second_rest * g * g;
            if (rule == DECOUPLED_ADAM) w -= decay * w;
            w -= lr * m / (sqrtf(second.at[lane]) + epsilon);
        }
        weight.at[lane] = w;
        first.at[lane] = m;
    }
    weights[at] = weight;
    if (firsts) firsts[at] = first;
    if (seconds) seconds[at] = second;
}
