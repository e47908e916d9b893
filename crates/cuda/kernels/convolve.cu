// Depthwise convolution, and any other that cuDNN does not take. Data is channels-last, and the weights
// are `[taps, inputs of a group, outputs]`.
#include "epilogue.cuh"
#include "window.cuh"

SETTING(IS_DEPTHWISE);
SETTING(WIDTH);
SETTING(FUNCTION);
SETTING(INPUT);
SETTING(WEIGHTS);
SETTING(OUTPUT);

struct Args {
    Epilogue epilogue;
    const void *input, *weights;
    Window window;
    unsigned len, inputs, outputs, groups;
};

KERNEL {
    unsigned index = thread_index() * WIDTH, channel = index % args.outputs;
    if (index >= args.len) return;
    unsigned members = IS_DEPTHWISE ? 1 : args.inputs / args.groups;
    unsigned first = IS_DEPTHWISE ? channel : channel / (args.outputs / args.groups) * members;
    Lanes sums = splat(0);
    Patch(args.window, index / args.outputs).each_tap([&](int tap, int pixel) {
        for (unsigned member = 0; member < members; member++) {
            Lanes values =
                load(IS_DEPTHWISE ? WIDTH : 1, INPUT, args.input, pixel * args.inputs + first + member);
            Lanes weights =
                load(WIDTH, WEIGHTS, args.weights, (tap * members + member) * args.outputs + channel);
            EACH_OF(WIDTH, lane) sums[lane] = fmaf(values[lane], weights[lane], sums[lane]);
        }
    });
    args.epilogue.finish(WIDTH, FUNCTION, OUTPUT, index, channel, sums);
}
