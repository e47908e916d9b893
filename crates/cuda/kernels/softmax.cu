// Softmax and its logarithm along the middle axis of `[outer, len, inner]`. A team, which is a warp or
// a block, takes each row.
#include "common.cuh"

SETTING(TEAM);
SETTING(WIDTH);
SETTING(IS_LOGARITHM);
SETTING(INPUT);
SETTING(OUTPUT);

struct Args {
    const void *input;
    void *output;
    Alarms *alarms;
    unsigned rows, len, inner;
};

KERNEL {
    unsigned row = blockIdx.x * (BLOCK / TEAM) + threadIdx.x / TEAM;
    if (row >= args.rows) return;
    auto place = [&](unsigned step) {
        return (row / args.inner * args.len + step) * args.inner + row % args.inner;
    };
    auto each_vector = [&](auto use) {
        for (unsigned step = threadIdx.x % TEAM * WIDTH; step < args.len; step += TEAM * WIDTH)
            use(step, load(WIDTH, INPUT, args.input, place(step)));
    };
    float greatest = -largest_finite(F32), ties = 0, rest = 0;
    each_vector([&](unsigned, Lanes logits) {
        EACH_OF(WIDTH, lane) greatest = fmaxf(greatest, logits[lane]);
    });
    greatest = across(TEAM, greatest, [](float a, float b) { return fmaxf(a, b); });
    // Summed apart from the greatest logits, a small rest keeps its digits.
    each_vector([&](unsigned, Lanes logits) {
        EACH_OF(WIDTH, lane) {
            float shifted = logits[lane] - greatest;
            ties += shifted == 0;
            rest += shifted == 0 ? 0 : expf(shifted);
        }
    });
    ties = sum_across(TEAM, ties);
    rest = sum_across(TEAM, rest);
    float inverse = 1 / (ties + rest), logarithm = log1pf(ties - 1 + rest);
    each_vector([&](unsigned step, Lanes logits) {
        Lanes results = splat(0), made = splat(0);
        EACH_OF(WIDTH, lane) {
            float shifted = logits[lane] - greatest;
            results[lane] = IS_LOGARITHM ? shifted - logarithm : expf(shifted) * inverse;
            made[lane] = is_infinite(logits[lane]) ? 0 : results[lane];
        }
        if (IS_LOGARITHM) watch(WIDTH, OUTPUT, args.alarms, made);
        store(WIDTH, OUTPUT, args.output, place(step), results);
    });
}
