// The check that keeps a diverged step from changing anything, without the host's help.

// Once `halted` is set, kernels that would change the parameters do nothing. It keeps the `check_id`
// of the first array that was not finite, for the host to find when it next looks.
KERNEL halt_unless_finite(int* halted, int check_id, const In* values, int size) {
    unsigned at = thread_index();
    if (at < size && !(fabsf(widened(values[at])) <= 3.402823466e38f)) atomicCAS(halted, 0, check_id);
}
