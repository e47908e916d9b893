// Layer and RMS normalisation. A team, which is a warp or a block, takes each row.
#include "operand.cuh"

SETTING(TEAM);
SETTING(WIDTH);
SETTING(CENTRES);
SETTING(INPUT);
SETTING(OUTPUT);
SETTING(COPY);
SETTING(SCALE);
SETTING(BIAS);

struct Args {
    Operand scale, bias;
    const void *input;
    // The copy, if there is one, is the result in another type.
    void *output, *copy;
    Alarms *alarms;
    unsigned rows, len;
    float epsilon;
};

KERNEL {
    unsigned row = blockIdx.x * (BLOCK / TEAM) + threadIdx.x / TEAM;
    if (row >= args.rows) return;
    unsigned first = row * args.len + threadIdx.x % TEAM * WIDTH, end = (row + 1) * args.len;
    auto mean_of = [&](auto term) {
        float sum = 0;
        for (unsigned at = first; at < end; at += TEAM * WIDTH) {
            Lanes values = load(WIDTH, INPUT, args.input, at);
            EACH_OF(WIDTH, lane) sum += term(values[lane]);
        }
        return sum_across(TEAM, sum) / args.len;
    };
    // The mean is kept in two parts, since its rounding may be large beside the deviation.
    float mean = CENTRES ? mean_of([](float x) { return x; }) : 0;
    float drift = CENTRES ? mean_of([&](float x) { return x - mean; }) : 0;
    float variance = mean_of([&](float x) { return (x - mean - drift) * (x - mean - drift); });
    float factor = 1 / sqrtf(variance + args.epsilon);
    for (unsigned at = first; at < end; at += TEAM * WIDTH) {
        Lanes values = load(WIDTH, INPUT, args.input, at);
        Lanes scale = fetch(SCALE, args.scale, at, WIDTH), bias = fetch(BIAS, args.bias, at, WIDTH);
        EACH_OF(WIDTH, lane)
            values[lane] = fmaf((values[lane] - mean - drift) * factor, scale[lane], bias[lane]);
        watch(WIDTH, OUTPUT, args.alarms, values);
        store(WIDTH, OUTPUT, args.output, at, values);
        if (!args.copy) continue;
        watch(WIDTH, COPY, args.alarms, values);
        store(WIDTH, COPY, args.copy, at, values);
    }
}
