// What a kernel needs to run on the CPU. Each thread of a block is a fiber.
#pragma once
#include <math.h>
#include <string.h>

struct Index {
    unsigned x;
};
extern Index threadIdx, blockIdx;

void __syncthreads();
unsigned long long shuffle(unsigned long long bits, int distance);

// A variable here, and a constant for NVRTC.
struct Setting {
    Setting(const char *file, const char *name, int *value);
};

struct Entry {
    Entry(const char *file, void (*run)(const void *args), size_t size);
};

template <class To, class From> To bits_as(From from) {
    To to{};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

inline float from_f16(unsigned short bits) {
    float size = (bits & 0x7c00) == 0x7c00 ? bits_as<float>(0x7f800000 | (bits & 0x3ff) << 13)
                                           : bits_as<float>((bits & 0x7fff) << 13) * 0x1p112f;
    return bits & 0x8000 ? -size : size;
}

inline unsigned short to_f16(float value) {
    if (value != value) return 0x7fff;
    float size = fminf(fabsf(value), 65536);
    int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
    return (signbit(value) ? 0x8000 : 0) |
           (((exponent + 14) << 10) + int(rintf(ldexpf(size, 10 - exponent))));
}
