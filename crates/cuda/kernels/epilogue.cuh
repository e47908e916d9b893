// What a convolution makes of its sums: `activation(sum · scale + bias + residual)`.
#pragma once
#include "activations.cuh"

struct Epilogue {
    // The residual has the output's type, and may be null.
    const void *scale, *bias, *residual;
    void *output;
    Alarms *alarms;
    Parameters parameters;

    INLINE void finish(int width, int function, int type, unsigned index, unsigned channel,
                       Lanes sums) const {
        Lanes factors = load(width, F32, scale, channel), shifts = load(width, F32, bias, channel);
        Lanes terms = residual ? load(width, type, residual, index) : splat(-0.0f);
        EACH_OF(width, lane)
            sums[lane] =
                activate(function, parameters, fmaf(sums[lane], factors[lane], shifts[lane]) + terms[lane]);
        watch(width, type, alarms, sums);
        store(width, type, output, index, sums);
    }
};
