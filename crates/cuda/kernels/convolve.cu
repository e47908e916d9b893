// Depthwise convolution, and any other that cuDNN does not take. Data is channels-last, and the weights
// are `[taps, inputs of a group, outputs]`.
#include "activations.cuh"
#include "window.cuh"

SETTING(IS_DEPTHWISE);
SETTING(WIDTH);
SETTING(FUNCTION);
SETTING(INPUT);
SETTING(WEIGHTS);
SETTING(OUTPUT);

struct Args {
    const void *input, *weights, *scale, *bias, *residual;
    void *output;
    Alarms *alarms;
    Window window;
    Parameters parameters;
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
    Lanes scale = load(WIDTH, F32, args.scale, channel), bias = load(WIDTH, F32, args.bias, channel);
    Lanes residual = args.residual ? load(WIDTH, OUTPUT, args.residual, index) : splat(-0.0f);
    EACH_OF(WIDTH, lane)
        sums[lane] =
            activate(FUNCTION, args.parameters, fmaf(sums[lane], scale[lane], bias[lane]) + residual[lane]);
    watch(WIDTH, OUTPUT, args.alarms, sums);
    store(WIDTH, OUTPUT, args.output, index, sums);
}
