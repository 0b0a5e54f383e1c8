// Kernels that fill an array in NHWC from one in row order (NCHW), with a thread for each element.
// `area` is height * width. With an area of 1 the orders agree, and only the type changes.

__device__ inline unsigned in_row_order(unsigned at, unsigned channels, unsigned area) {
    unsigned pixel = at / channels;
    return (pixel / area * channels + at % channels) * area + pixel % area;
}

KERNEL to_channels_last(Out* y, const float* x, int size, int channels, int area) {
    unsigned at = thread_index();
    if (at < size) store(y[at], x[area == 1 ? at : in_row_order(at, channels, area)]);
}

// y = x * gain - offset. `colours` has a row of gains and one of offsets.
KERNEL widen_pixels(Out* y, const unsigned char* x, const float* colours, int size, int channels,
                    int area) {
    unsigned at = thread_index(), channel = at % channels;
    if (at >= size) return;
    float value = x[in_row_order(at, channels, area)];
    store(y[at], value * colours[channel] - colours[channels + channel]);
}

__device__ inline unsigned scrambled(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

// The mask of reference/dropout.py, which numbers the elements in row order.
KERNEL dropout_mask(Out* mask, const float* key, unsigned salt, unsigned threshold, float kept,
                    int size, int channels, int area) {
    unsigned at = thread_index();
    if (at >= size) return;
    unsigned first = scrambled(((unsigned)key[0] << 16 | (unsigned)key[2]) ^ salt);
    unsigned second = scrambled(((unsigned)key[1] << 16 | (unsigned)key[3]) ^ salt);
    unsigned draw = scrambled(scrambled(in_row_order(at, channels, area) ^ first) + second);
    store(mask[at], draw >= threshold ? kept : 0);
}

// A batch from the stored `images` (NCHW): see `Gather` in backends/gather.py. A row of `picks` has
// an image's number, then its rows, then its columns. `colours` has sources, gains and offsets.
KERNEL gather_images(Out* y, const unsigned char* images, const int* picks,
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
    store(y[at], value * colours[channels + channel] - colours[2 * channels + channel]);
}
