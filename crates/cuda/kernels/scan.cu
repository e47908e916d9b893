// Raises the alarm if a library wrote a float16 infinity, or if wished a NaN.
#include "common.cuh"

SETTING(MINDS_NAN);

struct Args {
    const void *data;
    Alarms *alarms;
    unsigned len;
};

INLINE void inspect(const Args &args, int width, unsigned index) {
    Lanes values = load(width, F16, args.data, index);
    EACH_OF(width, lane)
        if (MINDS_NAN && is_nan(values[lane])) values[lane] = infinity();
    watch(width, F16, args.alarms, values);
}

KERNEL {
    unsigned index = thread_index() * LANES;
    if (index + LANES <= args.len) return inspect(args, LANES, index);
    for (; index < args.len; index++) inspect(args, 1, index);
}
