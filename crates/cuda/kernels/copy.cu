// Copies from one strided view to another.
#include "operand.cuh"
#include "units.cuh"

SETTING(BYTES);
SETTING(INPUT);
SETTING(OUTPUT);

struct Args {
    Operand input, output;
    unsigned len;
};

KERNEL {
    unsigned index = thread_index();
    if (index >= args.len) return;
    move(BYTES, args.input.data, locate(INPUT, args.input, index), const_cast<void *>(args.output.data),
         locate(OUTPUT, args.output, index));
}
