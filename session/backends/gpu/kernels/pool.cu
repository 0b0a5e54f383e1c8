// Pooling in NHWC, with a thread for each pack of the result. The rules are in graph/ops/pool.py.

enum Reduction { MAX, SUM, MEAN_WITH_PADDING, MEAN_WITHOUT_PADDING };

// One axis of a pool.
struct Axis {
    int size, windows, kernel, stride, padding;

    __device__ int start(int window) const { return window * stride - padding; }
    __device__ int begin(int window) const { return max(start(window), 0); }
    __device__ int end(int window) const { return min(start(window) + kernel, size); }

    // The windows that hold a position are those from `first_over` to `last_over`.
    __device__ int first_over(int at) const {
        return max(at + padding - kernel + stride, 0) / stride;
    }
    __device__ int last_over(int at) const { return min((at + padding) / stride, windows - 1); }

    __device__ int span(int window, int reduction) const {
        if (reduction == MAX || reduction == SUM) return 1;
        int border = reduction == MEAN_WITH_PADDING ? padding : 0;
        return max(min(start(window) + kernel, size + border) - max(start(window), -border), 1);
    }
};

struct Position {
    int column, across, down, image;

    __device__ Position(unsigned at, int height, int width, int packs)
        : column(at % packs), across(at / packs % width), down(at / packs / width % height),
          image(at / packs / width / height) {}
};

// Writes y, or `winners`: the pixel that holds each maximum, which is -1 outside the map.
KERNEL pool(Pack<Out>* y, int* winners, const Pack<In>* x, int reduction, int size, int packs,
            int height, int windows_down, int kernel_down, int stride_down, int padding_down,
            int width, int windows_across, int kernel_across, int stride_across,
            int padding_across) {
    unsigned at = thread_index();
    if (at >= size) return;
    Axis rows{height, windows_down, kernel_down, stride_down, padding_down};
    Axis columns{width, windows_across, kernel_across, stride_across, padding_across};
    Position window(at, windows_down, windows_across, packs);
    float result[WIDTH];
    int winner[WIDTH];
    EACH_LANE {
        result[lane] = reduction == MAX ? -3.402823466e38f : 0;
        winner[lane] = -1;
    }
    for (int down = rows.begin(window.down); down < rows.end(window.down); ++down) {
        int end = columns.end(window.across);
        for (int across = columns.begin(window.across); across < end; ++across) {
            int pixel = down * width + across;
            Pack<In> pack = x[(window.image * height * width + pixel) * packs + window.column];
            EACH_LANE {
                float value = widened(pack.at[lane]);
                if (reduction != MAX) {
                    result[lane] += value;
                } else if (value > result[lane] || value != value) {
                    result[lane] = value;
                    winner[lane] = pixel;
                }
            }
        }
    }
    if (winners) {
        EACH_LANE winners[at * WIDTH + lane] = winner[lane];
        return;
    }
    float area = rows.span(window.down, reduction) * columns.span(window.across, reduction);
    Pack<Out> pack;
    EACH_LANE store(pack.at[lane], result[lane] / area);
    y[at] = pack;
}

// Each pixel collects from the windows over it, so no two threads write to one place.
KERNEL pool_gradient(Pack<Out>* dx, const int* winners, const Pack<In>* dy, int reduction, int size,
                     int packs, int height, int windows_down, int kernel_down, int stride_down,
                     int padding_down, int width, int windows_across, int kernel_across,
                     int stride_across, int padding_across) {
    unsigned at = thread_index();
    if (at >= size) return;
    Axis rows{height, windows_down, kernel_down, stride_down, padding_down};
    Axis columns{width, windows_across, kernel_across, stride_across, padding_across};
    Position own(at, height, width, packs);
    float total[WIDTH] = {};
    for (int down = rows.first_over(own.down); down <= rows.last_over(own.down); ++down) {
        int last = columns.last_over(own.across);
        for (int across = columns.first_over(own.across); across <= last; ++across) {
            int window = (own.image * windows_down + down) * windows_across + across;
            int from = window * packs + own.column;
            float area = rows.span(down, reduction) * columns.span(across, reduction);
            Pack<In> pack = dy[from];
            EACH_LANE {
                if (!winners || winners[from * WIDTH + lane] == own.down * width + own.across) {
                    total[lane] += widened(pack.at[lane]) / area;
                }
            }
        }
    }
    Pack<Out> pack;
    EACH_LANE store(pack.at[lane], total[lane]);
    dx[at] = pack;
}
