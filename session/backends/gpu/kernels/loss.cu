// The gradient of the cross-entropy, and a classifier's metrics, on (samples, classes).

// A block for each sample. `ignored` is NaN, which equals no label, where none is ignored.
KERNEL cross_entropy_gradient(float* dx, const float* probabilities, const float* labels,
                              const float* class_weights, float weight, float on_label,
                              float off_label, float ignored, int mean_over_valid, int classes) {
    if (mean_over_valid) {
        int valid = 0;
        for (unsigned n = threadIdx.x; n < gridDim.x; n += blockDim.x) {
            valid += labels[n] != ignored;
        }
        weight *= (float)gridDim.x / max(row_sum(valid), 1);
    }
    float label = labels[blockIdx.x];
    if (label == ignored) weight = 0;
    else if (class_weights) weight *= class_weights[(int)label];
    for (int k = threadIdx.x; k < classes; k += blockDim.x) {
        int at = blockIdx.x * classes + k;
        dx[at] = (probabilities[at] - (k == label ? on_label : off_label)) * weight;
    }
}

// A thread for each sample. `totals` is laid out as finite_check.py reads it.
KERNEL count_classes(double* totals, const float* probabilities, const float* labels,
                     const float* class_weights, float weight, float on_label, float off_label,
                     float ignored, int with_confusion, int samples, int classes,
                     const int* halted) {
    unsigned sample = thread_index();
    if (sample >= samples || labels[sample] == ignored || *halted) return;
    const float* scores = probabilities + sample * classes;
    int label = labels[sample], guess = 0, ahead = 0;
    float own = scores[label], best = scores[0];
    double nll = -log(own + 1e-12), others = 0;
    for (int k = 0; k < classes; ++k) {
        float score = scores[k];
        if (score > best) best = score, guess = k;
        ahead += k < label ? score >= own : score > own;
        if (off_label != 0 && k != label) others -= logf(score + 1e-12f);
    }
    if (class_weights) weight *= class_weights[label];
    double *ranks = totals + 3, *hits = ranks + classes, *mentions = hits + classes;
    atomicAdd(totals, 1.0);
    atomicAdd(totals + 1, nll);
    atomicAdd(totals + 2, weight * (on_label * nll + off_label * others));
    atomicAdd(ranks + ahead, 1.0);
    if (guess == label) atomicAdd(hits + label, 1.0);
    atomicAdd(mentions + label, 1.0);
    atomicAdd(mentions + guess, 1.0);
    if (with_confusion) atomicAdd(mentions + classes + (long long)label * classes + guess, 1.0);
}
