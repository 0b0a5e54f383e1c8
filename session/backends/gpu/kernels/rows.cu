// Sums along one axis: layer norm's statistics, softmax, and sums and means of any array.

// A row of the block's threads takes a row of the matrix. Threads beyond the last row still have to
// reach the barriers, so they get a row of no columns.
struct Row {
    unsigned number, start, columns;

    __device__ Row(int rows, int width, int pitch)
        : number(blockIdx.x * blockDim.y + threadIdx.y), start(number * pitch),
          columns(number < rows ? width : 0) {}

    __device__ bool is_writer() const { return columns && threadIdx.x == 0; }
};

#define EACH_COLUMN \
    for (unsigned at = row.start + threadIdx.x; at < row.start + row.columns; at += blockDim.x)

// `means` gets each row's mean, and then each row's 1 / deviation.
KERNEL row_moments(float* means, const In* x, float eps, int rows, int columns) {
    Row row(rows, columns, columns);
    float total = 0, squares = 0;
    EACH_COLUMN total += widened(x[at]);
    float mean = row_sum(total) / columns;
    EACH_COLUMN {
        float distance = widened(x[at]) - mean;
        squares += distance * distance;
    }
    float variance = row_sum(squares) / columns;
    if (!row.is_writer()) return;
    means[row.number] = mean;
    means[rows + row.number] = 1 / sqrtf(variance + eps);
}

// `means` gets each row's mean of x, and then each row's mean of x * other.
KERNEL row_products(float* means, const In* x, const Other* other, int rows, int columns) {
    Row row(rows, columns, columns);
    float total = 0, products = 0;
    EACH_COLUMN {
        float value = widened(x[at]);
        total += value;
        products += value * widened(other[at]);
    }
    total = row_sum(total);
    products = row_sum(products);
    if (!row.is_writer()) return;
    means[row.number] = total / columns;
    means[rows + row.number] = products / columns;
}

// Rows lie `pitch` apart.
KERNEL softmax(Out* y, const In* x, int rows, int columns, int pitch) {
    Row row(rows, columns, pitch);
    float highest = -3.402823466e38f, total = 0;
    EACH_COLUMN highest = fmaxf(highest, widened(x[at]));
    highest = over_row(highest, [](float a, float b) { return fmaxf(a, b); });
    EACH_COLUMN total += expf(widened(x[at]) - highest);
    total = row_sum(total);
    EACH_COLUMN store(y[at], expf(widened(x[at]) - highest) / total);
}

KERNEL softmax_gradient(Out* dx, const Out* y, const In* dy, int rows, int columns, int pitch) {
    Row row(rows, columns, pitch);
    float through = 0;
    EACH_COLUMN through += widened(dy[at]) * widened(y[at]);
    through = row_sum(through);
    EACH_COLUMN store(dx[at], widened(y[at]) * (widened(dy[at]) - through));
}

// y (outer, inner) is `scale` times the sum of x (outer, summed, inner). A block takes as many
// elements of y as it is wide, and its rows of threads share the terms.
KERNEL sum_middle(Out* y, const In* x, float scale, int size, int summed, int inner) {
    __shared__ double totals[MOST_THREADS];
    unsigned at = thread_index(), thread = threadIdx.y * blockDim.x + threadIdx.x;
    double total = 0;
    if (at < size) {
        const In* terms = x + at / inner * summed * inner + at % inner;
        for (unsigned n = threadIdx.y; n < summed; n += blockDim.y) {
            total += widened(terms[n * inner]);
        }
    }
    totals[thread] = total;
    __syncthreads();
    if (threadIdx.y > 0 || at >= size) return;
    for (unsigned row = 1; row < blockDim.y; ++row) total += totals[row * blockDim.x + thread];
    store(y[at], total * scale);
}
