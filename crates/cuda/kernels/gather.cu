// From every `choices` runs of `run` units, copies the `count` that the indices name.
#include "units.cuh"

SETTING(BYTES);
SETTING(INDEX);

struct Args {
    const void *input, *indices;
    void *output;
    Alarms *alarms;
    unsigned len, choices, count, run;
};

KERNEL {
    unsigned index = thread_index(), row = index / args.run;
    if (index >= args.len) return;
    long long choice = INDEX == I32 ? static_cast<const int *>(args.indices)[row % args.count]
                                    : static_cast<const long long *>(args.indices)[row % args.count];
    if (choice < 0) choice += args.choices;
    if (choice < 0 || choice >= args.choices) {
        args.alarms->bad_input = 1;
        return;
    }
    unsigned source = row / args.count * args.choices + unsigned(choice);
    move(BYTES, args.input, source * args.run + index % args.run, args.output, index);
}
