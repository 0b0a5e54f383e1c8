// The optimizers of graph/ops/update.py over the whole flat buffer, in float32.

enum Rule { PLAIN, MOMENTUM, NESTEROV, ADAM, DECOUPLED_ADAM };

KERNEL sum_squares(double* partials, const float* values, long long size) {
    double total = 0;
    for (long long at = thread_index(); at < size; at += gridDim.x * blockDim.x) {
        total += (double)values[at] * values[at];
    }
    total = row_sum(total);
    if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

// One block, with a thread for each partial sum. `overflows`, if given, counts the updates in a row
// whose gradient was not finite.
KERNEL shrink_to_norm(float* shrink, int* overflows, const double* partials, double limit) {
    double norm = sqrt(row_sum(partials[threadIdx.x]));
    if (threadIdx.x > 0) return;
    *shrink = norm > limit ? limit / norm : 1;
    if (overflows) *overflows = norm <= 1.7e308 ? 0 : *overflows + 1;
}

KERNEL unscale(Pack<float>* gradients, const float* scale, int size) {
    unsigned at = thread_index();
    if (at >= size) return;
    Pack<float> pack = gradients[at];
    EACH_LANE pack.at[lane] /= *scale;
    gradients[at] = pack;
}

// One thread. The rule is in loss_scale.py.
KERNEL adapt_scale(float* scale, int* overflowed, int* sound_passes, int patience, float least,
                   float most, const int* halted) {
    bool is_sound = !*overflowed;
    *overflowed = 0;
    if (*halted) return;
    *sound_passes = is_sound ? (*sound_passes + 1) % patience : 0;
    if (!is_sound && *scale > least) *scale /= 2;
    if (is_sound && *sound_passes == 0 && *scale < most) *scale *= 2;
}

// Unlike fminf and fmaxf, this lets a NaN through.
__device__ inline float clipped(float x, float limit) {
    return x > limit ? limit : x < -limit ? -limit : x;
}

// A row of `segments` is (start, stop, lr, decay). They are in order, and hold whole packs.
KERNEL update(Pack<float>* weights, const Pack<float>* gradients, Pack<float>* firsts,
              Pack<float>* seconds, const double* segments, int count, int size, int rule,
              float scale, const float* shrink, float clip, float first_momentum, float first_rest,
              float second_momentum, float second_rest, float epsilon, const int* halted,
              const int* overflows, int most_skipped) {
    unsigned at = thread_index();
    if (at >= size || *halted) return;
    if (overflows && *overflows > 0 && *overflows <= most_skipped) return;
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

    Pack<float> weight = weights[at], gradient = gradients[at], first = {}, second = {};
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
