// Takes `[outer, len, inner]` to `[outer, parts, inner]`, folding `run` steps of `len` into each part.
//
// A warp takes each run of a row, and a thread each run of a column. The order is fixed by the
// sizes, so a result does not change from one launch to the next.
#include "operand.cuh"

// In the order of `Terms`. The last two give several sums, which are written `plane` apart.
enum Terms { VALUES, MAGNITUDES, SQUARES, GREATEST, LEAST, PRODUCT, DISTANCES, GRADIENTS };

SETTING(TERMS);
SETTING(ALONG_ROWS);
SETTING(WIDTH);
SETTING(TAKES_ROOT);
SETTING(OUTPUT);
SETTING(X);
SETTING(MEAN);
SETTING(DY);
SETTING(FACTOR);
SETTING(BIAS);

struct Args {
    // The factor and the bias are given if a ReLU followed the batch norm.
    Operand x, mean, dy, factor, bias;
    void *output;
    Alarms *alarms;
    unsigned len, inner, run, parts, plane;
    float divisor;
};

constexpr int MAX_SUMS = 3;
#define EACH_SUM(sum) \
    UNROLL for (int sum = 0; sum < MAX_SUMS; sum++) if (sum <= (TERMS < DISTANCES ? 0 : TERMS - PRODUCT))

INLINE float neutral() {
    return TERMS == GREATEST ? -infinity() : TERMS == LEAST ? infinity() : TERMS == PRODUCT;
}

INLINE float join(float a, float b) {
    return TERMS == GREATEST  ? greater(a, b)
           : TERMS == LEAST   ? lesser(a, b)
           : TERMS == PRODUCT ? a * b
                              : a + b;
}

INLINE void absorb(const Args &args, unsigned index, Lanes (&totals)[MAX_SUMS]) {
    Lanes x = fetch(X, args.x, index, WIDTH), mean = fetch(MEAN, args.mean, index, WIDTH);
    Lanes dy = fetch(DY, args.dy, index, WIDTH), factor = fetch(FACTOR, args.factor, index, WIDTH);
    Lanes bias = fetch(BIAS, args.bias, index, WIDTH);
    EACH_OF(WIDTH, lane) {
        float value = is_given(MEAN) ? x[lane] - mean[lane] : x[lane];
        float passed = is_given(BIAS) ? through_relu(dy[lane], value, factor[lane], bias[lane]) : dy[lane];
        float terms[] = {TERMS == MAGNITUDES ? fabsf(value)
                         : TERMS == SQUARES  ? value * value
                                             : value,
                         value * (TERMS == GRADIENTS ? passed : value), passed};
        EACH_SUM(sum) totals[sum][lane] = join(totals[sum][lane], terms[sum]);
    }
}

INLINE void finish(const Args &args, int width, unsigned at, Lanes totals) {
    EACH_OF(width, lane) totals[lane] = TAKES_ROOT ? sqrtf(totals[lane]) : totals[lane] / args.divisor;
    watch(width, OUTPUT, args.alarms, totals);
    store(width, OUTPUT, args.output, at, totals);
}

KERNEL {
    unsigned result = ALONG_ROWS ? blockIdx.x * (BLOCK / WARP) + threadIdx.x / WARP : thread_index() * WIDTH;
    if (result >= args.plane) return;
    unsigned row = result / args.inner, first = row % args.parts * args.run;
    unsigned start = (row / args.parts * args.len + first) * args.inner + result % args.inner;
    unsigned steps = args.len - first < args.run ? args.len - first : args.run;
    Lanes totals[] = {splat(neutral()), splat(neutral()), splat(neutral())};
    if (!ALONG_ROWS) {
        for (unsigned step = 0; step < steps; step++) absorb(args, start + step * args.inner, totals);
        EACH_SUM(sum) finish(args, WIDTH, sum * args.plane + result, totals[sum]);
        return;
    }
    for (unsigned step = threadIdx.x % WARP * WIDTH; step < steps; step += WARP * WIDTH)
        absorb(args, start + step, totals);
    EACH_SUM(sum) {
        float total = neutral();
        EACH_OF(WIDTH, lane) total = join(total, totals[sum][lane]);
        total = across(WARP, total, [](float a, float b) { return join(a, b); });
        if (threadIdx.x % WARP == 0) finish(args, 1, sum * args.plane + result, splat(total));
    }
}
