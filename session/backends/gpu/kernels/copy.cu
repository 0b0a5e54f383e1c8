// Slices, transposes, concatenation, padding, broadcasting and changes of type.

// A thread for each pack. From the innermost axis outwards, a row of `axes` has its size and its
// strides in y and in x, all in packs. Where x is null, y is filled with `fill`.
KERNEL copy_block(Pack<Out>* y, const Pack<In>* x, const int* axes, int rank, int size,
                  float fill) {
    unsigned rest = thread_index();
    if (rest >= size) return;
    int to = 0, from = 0;
    for (const int* axis = axes; axis < axes + 3 * rank; axis += 3) {
        unsigned count = axis[0];
        int position = rest % count;
        rest /= count;
        to += position * axis[1];
        from += position * axis[2];
    }
    Pack<Out> result;
    if (x) {
        Pack<In> pack = x[from];
        EACH_LANE store(result.at[lane], widened(pack.at[lane]));
    } else {
        EACH_LANE store(result.at[lane], fill);
    }
    y[to] = result;
}
