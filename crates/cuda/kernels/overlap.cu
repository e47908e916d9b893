// The end of a transposed convolution: each output pixel adds up what the input pixels send it.
#include "epilogue.cuh"
#include "window.cuh"

SETTING(WIDTH);
SETTING(FUNCTION);
SETTING(OUTPUT);

struct Args {
    Epilogue epilogue;
    // `[groups, input pixels, taps, members]`
    const float *products;
    // It slides over the output.
    Window window;
    unsigned len, channels, members, pixels, taps;
};

// Calls `use` with each tap that falls on `position` from some place of the window, and with that place.
template <class Use> INLINE void each_place(const Slide &slide, int position, Use use) {
    for (int tap = 0; tap < slide.kernel; tap++) {
        int start = position + slide.before - tap * slide.dilation, place = start / slide.stride;
        if (start >= 0 && place * slide.stride == start && place < slide.output) use(tap, place);
    }
}

KERNEL {
    unsigned index = thread_index() * WIDTH, channel = index % args.channels, pixel = index / args.channels;
    if (index >= args.len) return;
    const Slide &depth = args.window.depth, &height = args.window.height, &width = args.window.width;
    unsigned line = pixel / width.input, plane = line / height.input, image = plane / depth.input;
    Lanes sums = splat(0);
    each_place(depth, plane % depth.input, [&](int k, int z) {
        each_place(height, line % height.input, [&](int j, int y) {
            each_place(width, pixel % width.input, [&](int i, int x) {
                unsigned source = ((image * depth.output + z) * height.output + y) * width.output + x;
                unsigned row = channel / args.members * args.pixels + source;
                unsigned tap = (k * height.kernel + j) * width.kernel + i;
                Lanes values = load(WIDTH, F32, args.products,
                                    (row * args.taps + tap) * args.members + channel % args.members);
                EACH_OF(WIDTH, lane) sums[lane] += values[lane];
            });
        });
    });
    args.epilogue.finish(WIDTH, FUNCTION, OUTPUT, index, channel, sums);
}
