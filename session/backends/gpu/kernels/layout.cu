// Kernels between row order (NCHW, float32) and NHWC, with a thread for each element that they
// write. `area` is height * width. With an area of 1 the orders agree, and only the type changes.

__device__ inline unsigned in_row_order(unsigned at, unsigned channels, unsigned area) {
    unsigned pixel = at / channels;
    return (pixel / area * channels + at % channels) * area + pixel % area;
}

KERNEL to_channels_last(Element* y, const float* x, int size, int channels, int area) {
    unsigned at = thread_index();
    if (at < size) y[at] = rounded(x[area == 1 ? at : in_row_order(at, channels, area)]);
}

KERNEL to_row_order(float* y, const Element* x, int size, int channels, int area) {
    unsigned at = thread_index();
    // Exchanging the two axes again is the inverse.
    if (at < size) y[at] = widened(x[area == 1 ? at : in_row_order(at, area, channels)]);
}

__device__ inline unsigned scrambled(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

// The mask of reference/dropout.py, which numbers the elements in row order.
KERNEL dropout_mask(Element* mask, const float* key, unsigned salt, unsigned threshold, float kept,
                    int size, int channels, int area) {
    unsigned at = thread_index();
    if (at >= size) return;
    unsigned first = scrambled(((unsigned)key[0] << 16 | (unsigned)key[2]) ^ salt);
    unsigned second = scrambled(((unsigned)key[1] << 16 | (unsigned)key[3]) ^ salt);
    unsigned draw = scrambled(scrambled(in_row_order(at, channels, area) ^ first) + second);
    mask[at] = rounded(draw >= threshold ? kept : 0);
}

// A batch from the stored `images` (NCHW): see `Gather` in backends/gather.py. A row of `picks` has
// an image's number, then its rows, then its columns. `colours` has sources, gains and offsets.
KERNEL gather_images(Element* y, const unsigned char* images, const int* picks,
                     const float* colours, int size, int channels, int height, int width,
                     int stored_channels, int stored_height, int stored_width) {
    unsigned at = thread_index();
    if (at >= size) return;
    unsigned channel = at % channels, pixel = at / channels;
    const int* pick = picks + pixel / width / height * (1 + height + width);
    int down = pick[1 + pixel / width % height], across = pick[1 + height + pixel % width];
    long long map = (long long)pick[0] * stored_channels + (int)colours[channel];
    long long from = (map * stored_height + down) * stored_width + across;
    float value = down < 0 || across < 0 ? 0 : images[from];
    y[at] = rounded(value * colours[channels + channel] - colours[2 * channels + channel]);
}
