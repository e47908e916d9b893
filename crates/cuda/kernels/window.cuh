// A window that slides over channels-last volumes.
#pragma once
#include "common.cuh"

struct Slide {
    int input, output, kernel, stride, dilation, before, after;

    INLINE int position(int at, int tap) const { return at * stride + tap * dilation - before; }
    INLINE bool is_inside(int position) const { return 0 <= position && position < input; }

    // The taps on the input or its padding. Rounding the output's length up can leave some beyond both.
    INLINE int padded_taps(int at) const {
        int taps = (before + input + after - at * stride + dilation - 1) / dilation;
        return taps < kernel ? taps : kernel;
    }
};

struct Window {
    Slide depth, height, width;
};

// The window at one output pixel.
struct Patch {
    const Window &window;
    int x, y, z, image;

    INLINE Patch(const Window &window, unsigned pixel) : window(window) {
        unsigned line = pixel / window.width.output, plane = line / window.height.output;
        x = pixel % window.width.output, y = line % window.height.output;
        z = plane % window.depth.output, image = plane / window.depth.output;
    }

    INLINE int padded_taps() const {
        return window.depth.padded_taps(z) * window.height.padded_taps(y) * window.width.padded_taps(x);
    }

    // Calls `use` with each tap that is not on padding, and the input pixel under it.
    template <class Use> INLINE void each_tap(Use use) const {
        const Slide &depth = window.depth, &height = window.height, &width = window.width;
        for (int k = 0; k < depth.kernel; k++) {
            if (!depth.is_inside(depth.position(z, k))) continue;
            for (int j = 0; j < height.kernel; j++) {
                if (!height.is_inside(height.position(y, j))) continue;
                int line =
                    (image * depth.input + depth.position(z, k)) * height.input + height.position(y, j);
                for (int i = 0; i < width.kernel; i++)
                    if (width.is_inside(width.position(x, i)))
                        use((k * height.kernel + j) * width.kernel + i,
                            line * width.input + width.position(x, i));
            }
        }
    }
};
