// Writes the input under each window as one row, which zeros fill up to a multiple of LANES. Data is
// channels-last, and of a half type.
#include "window.cuh"

SETTING(CHANNELS);
SETTING(TAPS_DOWN);
SETTING(TAPS_ACROSS);

// A thread writes the same lanes of this many neighbouring windows, since finding them takes longer than
// copying them.
constexpr int WINDOWS = 8;

struct Args {
    const unsigned short *input;
    uint4 *output;
    Window window;
    unsigned threads;
};

KERNEL {
    if (thread_index() >= args.threads) return;
    const Slide &height = args.window.height, &width = args.window.width;
    unsigned span = TAPS_ACROSS * CHANNELS, vectors = (TAPS_DOWN * span + LANES - 1) / LANES;
    unsigned vector = thread_index() % vectors, group = thread_index() / vectors;
    unsigned groups = (width.output + WINDOWS - 1) / WINDOWS, line = group / groups;
    int first = group % groups * WINDOWS, image = line / height.output;

    // For each lane: where its line of the input starts, unless that is padding, and its pixel there.
    int starts[LANES], xs[LANES];
    EACH_LANE(lane) {
        unsigned at = vector * LANES + lane, down = at / span;
        int y = height.position(line % height.output, down);
        int start = (image * height.input + y) * width.input * CHANNELS + at % CHANNELS;
        starts[lane] = down < TAPS_DOWN && height.is_inside(y) ? start : -1;
        xs[lane] = width.position(first, at % span / CHANNELS);
    }
    UNROLL for (int window = 0; window < WINDOWS; window++) {
        if (first + window >= width.output) return;
        unsigned pairs[LANES / 2] = {};
        EACH_LANE(lane) {
            int x = xs[lane] + window * width.stride;
            bool is_inside = starts[lane] >= 0 && unsigned(x) < unsigned(width.input);
            unsigned bits = is_inside ? args.input[starts[lane] + x * CHANNELS] : 0;
            pairs[lane / 2] |= bits << lane % 2 * 16;
        }
        unsigned pixel = line * width.output + first + window;
        args.output[pixel * vectors + vector] = {pairs[0], pairs[1], pairs[2], pairs[3]};
    }
}
