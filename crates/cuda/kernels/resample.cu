// Resizing and padding. Tables say which positions of the input make each position of the output, axis by
// axis.
#include "units.cuh"

// A thread copies a unit of BYTES if that is not zero, and otherwise blends one of WIDTH floats.
SETTING(BYTES);
SETTING(WIDTH);
SETTING(TYPE);
SETTING(RANK);
// A bit for each axis that has a table.
SETTING(CHANGED);

constexpr int MAX_AXES = 4;

struct Table {
    // Where the taps of each position start, and then each tap's position in the input and its weight.
    const int *starts, *positions;
    const float *weights;
    unsigned input, output;
};

struct Args {
    Table tables[MAX_AXES];
    // The fill is one unit, for the positions that have no tap.
    const void *input, *fill;
    void *output;
    Alarms *alarms;
    // In units: the whole output, and what follows the last axis.
    unsigned len, run;
};

template <int AXIS, class Use>
INLINE void each_tap(const Args &args, const unsigned (&at)[MAX_AXES], unsigned source, float weight,
                     Use use) {
    if (AXIS >= RANK) return use(source, weight);
    if constexpr (AXIS < MAX_AXES) {
        const Table &table = args.tables[AXIS];
        if (!(CHANGED >> AXIS & 1))
            return each_tap<AXIS + 1>(args, at, source * table.input + at[AXIS], weight, use);
        _Pragma("unroll 1") for (int tap = table.starts[at[AXIS]]; tap < table.starts[at[AXIS] + 1]; tap++)
            each_tap<AXIS + 1>(args, at, source * table.input + table.positions[tap],
                               weight * table.weights[tap], use);
    }
}

KERNEL {
    unsigned index = thread_index(), rest = index / args.run, at[MAX_AXES] = {};
    if (index >= args.len) return;
    UNROLL for (int axis = MAX_AXES - 1; axis > 0; axis--)
        if (axis < RANK) at[axis] = rest % args.tables[axis].output, rest /= args.tables[axis].output;
    at[0] = rest;

    int unit = -1;
    Lanes sums = splat(0);
    each_tap<0>(args, at, 0, 1, [&](unsigned source, float weight) {
        unit = source * args.run + index % args.run;
        if (BYTES) return;
        Lanes values = load(WIDTH, TYPE, args.input, unit * WIDTH);
        EACH_OF(WIDTH, lane) sums[lane] = fmaf(values[lane], weight, sums[lane]);
    });
    if (BYTES) return move(BYTES, unit < 0 ? args.fill : args.input, unit < 0 ? 0 : unit, args.output, index);
    watch(WIDTH, TYPE, args.alarms, sums);
    store(WIDTH, TYPE, args.output, index * WIDTH, unit < 0 ? splat(load(TYPE, args.fill, 0)) : sums);
}
