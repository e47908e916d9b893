// Each element of a dense output from the matching elements of strided inputs, computed in float32.
#include "activations.cuh"
#include "binary.cuh"
#include "operand.cuh"

// In the order of `Formula`.
enum Formula { VALUE, SATURATE, GRADIENT, SELECT, EPILOGUE, NORMALISE, NORMALISE_GRADIENT, FIRST_BINARY };

SETTING(FORMULA);
SETTING(FUNCTION);
SETTING(OUTPUT);
SETTING(IS_ALIGNED);
SETTING(A);
SETTING(B);
SETTING(C);
SETTING(D);
SETTING(E);
SETTING(F);
SETTING(G);

struct Args {
    Operand a, b, c, d, e, f, g;
    void *output;
    Alarms *alarms;
    Parameters parameters;
    unsigned len;
};

INLINE float normalise_gradient(float dy, float x, float mean, float factor, float bias, float offset,
                                float tilt) {
    float distance = x - mean;
    if (FUNCTION == RELU) dy = through_relu(dy, distance, factor, bias);
    return (is_given(F) ? dy - fmaf(distance, tilt, offset) : dy) * factor;
}

INLINE float evaluate(Parameters parameters, float a, float b, float c, float d, float e, float f, float g) {
    switch (FORMULA) {
    case VALUE: return activate(FUNCTION, parameters, a);
    case SATURATE: return clamp(a, -largest_finite(OUTPUT), largest_finite(OUTPUT));
    case GRADIENT: return gated(a, slope(FUNCTION, parameters, b));
    case SELECT: return a != 0 ? b : c;
    case EPILOGUE: return activate(FUNCTION, parameters, is_given(D) ? fmaf(a, b, c) + d : fmaf(a, b, c));
    case NORMALISE: return activate(FUNCTION, parameters, fmaf(a - b, is_given(E) ? c * e : c, d));
    case NORMALISE_GRADIENT: return normalise_gradient(a, b, c, d, e, f, g);
    default: return combine(FORMULA - FIRST_BINARY, a, b);
    }
}

INLINE void compute(const Args &args, unsigned index, int count) {
    Lanes a = fetch(A, args.a, index, count), b = fetch(B, args.b, index, count);
    Lanes c = fetch(C, args.c, index, count), d = fetch(D, args.d, index, count);
    Lanes e = fetch(E, args.e, index, count), f = fetch(F, args.f, index, count);
    Lanes g = fetch(G, args.g, index, count), results = splat(0);
    EACH_OF(count, lane)
        results[lane] =
            evaluate(args.parameters, a[lane], b[lane], c[lane], d[lane], e[lane], f[lane], g[lane]);
    if (FORMULA == EPILOGUE) {
        // An infinity among a product's sums is no mask, but an overflow.
        watch(count, type_of(A), args.alarms, a);
        watch(count, OUTPUT, args.alarms, results);
    } else if (args.alarms && overflows(count, OUTPUT, results)) {
        Lanes again = splat(0);
        EACH_OF(count, lane)
            again[lane] = evaluate(args.parameters, tamed(type_of(A), a[lane]), tamed(type_of(B), b[lane]),
                                   tamed(type_of(C), c[lane]), d[lane], e[lane], f[lane], g[lane]);
        watch(count, OUTPUT, args.alarms, again);
    }
    if (IS_ALIGNED && count == LANES) return store_vector(OUTPUT, args.output, index, results);
    EACH_OF(count, lane) store(OUTPUT, args.output, index + lane, results[lane]);
}

KERNEL {
    unsigned index = thread_index() * LANES;
    if (index + LANES <= args.len) return compute(args, index, LANES);
    _Pragma("unroll 1") for (; index < args.len; index++) compute(args, index, 1);
}
