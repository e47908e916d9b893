// What batch norm computes for each channel, in float64. A block takes a channel and first adds up its
// partial sums, which are `[sums, outer, channels, inner]`.
#include "common.cuh"

// In the order of `Stage`.
enum Stage { FACTOR, MEAN, VARIANCE, RUNNING, GRADIENTS };

SETTING(STAGE);

struct Args {
    const float *sums, *scale;
    float *mean, *variance;
    float *results[4];
    double count, momentum, correction;
    unsigned outer, channels, inner;
    float epsilon;
    unsigned is_training;
};

INLINE double total(const Args &args, unsigned sum) {
    const float *plane = args.sums + size_t(sum) * args.outer * args.channels * args.inner;
    double own = 0;
    for (unsigned part = threadIdx.x; part < args.outer * args.inner; part += BLOCK)
        own += plane[(part / args.inner * args.channels + blockIdx.x) * args.inner + part % args.inner];
    return sum_across(BLOCK, own);
}

INLINE double deviation(const Args &args) { return sqrt(double(args.variance[blockIdx.x]) + args.epsilon); }

// The distances are from a first estimate of the mean, which their own mean corrects.
INLINE void variance(const Args &args) {
    double drift = total(args, 0) / args.count, squares = total(args, 1) / args.count;
    if (threadIdx.x != 0) return;
    if (!is_infinite(args.mean[blockIdx.x])) args.mean[blockIdx.x] += drift;
    args.variance[blockIdx.x] = squares < drift * drift ? 0 : squares - drift * drift;
}

// One block takes every channel, because none changes unless all the statistics are finite.
INLINE void running(const Args &args) {
    float zero_if_finite = 0;
    for (unsigned channel = threadIdx.x; channel < args.channels; channel += BLOCK)
        zero_if_finite += args.mean[channel] * 0 + args.variance[channel] * 0;
    if (sum_across(BLOCK, zero_if_finite) != 0) return;
    for (unsigned channel = threadIdx.x; channel < args.channels; channel += BLOCK) {
        float &mean = args.results[0][channel], &variance = args.results[1][channel];
        mean = (1 - args.momentum) * mean + args.momentum * args.mean[channel];
        variance = (1 - args.momentum) * variance + args.momentum * args.correction * args.variance[channel];
    }
}

// The results are the gradients of the scale and the bias, and then the offset and the slope of the
// line in `x - mean` that is the part of `dy` which the statistics absorb.
INLINE void gradients(const Args &args) {
    double drift = total(args, 0) / args.count, products = total(args, 1), dy = total(args, 2);
    if (threadIdx.x != 0) return;
    // Rounding the batch mean to float32 shifted every distance alike, which adds up over a channel.
    if (!args.is_training || !(fabs(drift) <= fabsf(args.mean[blockIdx.x]) * 1.1920929e-7f)) drift = 0;
    double dscale = (products - drift * dy) / deviation(args),
           slope = dscale / (args.count * deviation(args));
    args.results[0][blockIdx.x] = dscale;
    args.results[1][blockIdx.x] = dy;
    args.results[2][blockIdx.x] = dy / args.count - drift * slope;
    args.results[3][blockIdx.x] = slope;
}

KERNEL {
    if (STAGE == FACTOR && threadIdx.x == 0)
        args.results[0][blockIdx.x] = (args.scale ? args.scale[blockIdx.x] : 1) / deviation(args);
    if (STAGE == MEAN) {
        double sum = total(args, 0);
        if (threadIdx.x == 0) args.mean[blockIdx.x] = sum / args.count;
    }
    if (STAGE == VARIANCE) variance(args);
    if (STAGE == RUNNING) running(args);
    if (STAGE == GRADIENTS) gradients(args);
}
