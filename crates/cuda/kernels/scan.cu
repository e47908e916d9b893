// Raises the alarm if a library wrote a float16 infinity.
#include "common.cuh"

struct Args {
    const void *data;
    Alarms *alarms;
    unsigned len;
};

KERNEL {
    unsigned index = thread_index() * LANES;
    if (index + LANES <= args.len) return watch(LANES, F16, args.alarms, load_vector(F16, args.data, index));
    for (; index < args.len; index++) watch(1, F16, args.alarms, load(1, F16, args.data, index));
}
