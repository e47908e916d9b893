// Pooling over channels-last data.
#include "window.cuh"

SETTING(IS_MAXIMUM);
SETTING(COUNTS_PADDING);
SETTING(WIDTH);
SETTING(TYPE);

struct Args {
    const void *input;
    void *output;
    Window window;
    unsigned len, channels;
};

KERNEL {
    unsigned index = thread_index() * WIDTH;
    if (index >= args.len) return;
    Patch patch(args.window, index / args.channels);
    Lanes totals = splat(IS_MAXIMUM ? -infinity() : 0);
    int count = 0;
    patch.each_tap([&](int, int pixel) {
        Lanes values = load(WIDTH, TYPE, args.input, pixel * args.channels + index % args.channels);
        EACH_OF(WIDTH, lane)
            totals[lane] = IS_MAXIMUM ? greater(totals[lane], values[lane]) : totals[lane] + values[lane];
        count++;
    });
    if (COUNTS_PADDING) count = patch.padded_taps();
    if (!IS_MAXIMUM)
        EACH_OF(WIDTH, lane) totals[lane] /= count;
    store(WIDTH, TYPE, args.output, index, totals);
}
