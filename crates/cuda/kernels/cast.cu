// Casts to or from bool, the integers and float64, with one rounding.
#include "integers.cuh"
#include "operand.cuh"

SETTING(INPUT);
SETTING(OUTPUT);
SETTING(SATURATES);

struct Args {
    Operand input;
    void *output;
    Alarms *alarms;
    unsigned len;
};

INLINE bool is_float(int type) { return type >= F16; }

// An inexact value goes to its odd neighbour, so that rounding again gives what one rounding would.
INLINE float to_odd(double value) {
    float nearest = value;
    unsigned truncated = __float_as_uint(nearest) - (fabs(double(nearest)) > fabs(value));
    return __uint_as_float(truncated | (double(nearest) != value));
}

INLINE double to_odd(Unsigned value) {
    return value >> 53 ? (value & ~0x7ffull) | (value & 0x7ff ? 0x800 : 0) : value;
}

INLINE void store_float(const Args &args, int at, double value) {
    double limit = OUTPUT == F64 ? 1.7976931348623157e308 : largest_finite(OUTPUT);
    if (SATURATES) value = value > limit ? limit : value < -limit ? -limit : value;
    if (fabs(value) != infinity()) watch(1, OUTPUT, args.alarms, splat(to_odd(value)));
    if (OUTPUT == F64) static_cast<double *>(args.output)[at] = value;
    else store(OUTPUT, args.output, at, OUTPUT == F32 ? float(value) : to_odd(value));
}

INLINE Unsigned highest() { return ~0ull >> (64 - bits_of(OUTPUT) + is_signed(OUTPUT)); }
INLINE Signed lowest() { return is_signed(OUTPUT) ? ~highest() : 0; }

INLINE void from_float(const Args &args, int at, double value) {
    if (is_float(OUTPUT)) return store_float(args, at, value);
    Unsigned truncated = OUTPUT == BOOL               ? value != 0
                         : value != value             ? 0
                         : value >= double(highest()) ? highest()
                         : value <= double(lowest())  ? Unsigned(lowest())
                         : value < 0                  ? Unsigned(Signed(value))
                                                      : Unsigned(value);
    store_integer(OUTPUT, args.output, at, truncated);
}

INLINE void from_integer(const Args &args, int at, Unsigned value, bool is_negative) {
    if (is_float(OUTPUT)) {
        Unsigned size = is_negative ? 0 - value : value;
        double rounded = OUTPUT == F64 ? double(size) : to_odd(size);
        return store_float(args, at, is_negative ? -rounded : rounded);
    }
    if (SATURATES && is_negative && Signed(value) < lowest()) value = OUTPUT == BOOL ? 1 : lowest();
    if (SATURATES && !is_negative && value > highest()) value = highest();
    store_integer(OUTPUT, args.output, at, OUTPUT == BOOL ? value != 0 : value);
}

KERNEL {
    unsigned index = thread_index();
    if (index >= args.len) return;
    int type = type_of(INPUT), at = locate(INPUT, args.input, index);
    if (type == F64) return from_float(args, index, static_cast<const double *>(args.input.data)[at]);
    if (is_float(type)) return from_float(args, index, load(type, args.input.data, at));
    Unsigned value = load_integer(type, args.input.data, at);
    from_integer(args, index, value, is_signed(type) && Signed(value) < 0);
}
