// An input seen through a strided view, which may broadcast, transpose or slice it.
#pragma once
#include "common.cuh"

constexpr int MAX_RANK = 6;

struct Axis {
    // Dividing by `len` is a multiplication by `magic` and a shift.
    unsigned len, magic, shift;
    int stride;
};

struct Operand {
    const void *data;
    float constant;
    // Innermost first.
    Axis axes[MAX_RANK];
};

// How neighbouring lanes lie in memory.
enum Access { ABSENT, CONSTANT, TOGETHER, REPEATED, APART };

// An operand's setting packs its type, its access and its rank.
INLINE int type_of(int form) { return form & 15; }
INLINE int access_of(int form) { return form >> 4 & 15; }
INLINE bool is_given(int form) { return access_of(form) != ABSENT; }

INLINE int locate(int form, const Operand &operand, unsigned index) {
    int rank = form >> 8, at = 0;
    UNROLL for (int number = 0; number < MAX_RANK; number++) {
        const Axis &axis = operand.axes[number];
        if (number == rank - 1) at += int(index) * axis.stride;
        if (number >= rank - 1) continue;
        unsigned outer = (__umulhi(index, axis.magic) + index) >> axis.shift;
        at += int(index - outer * axis.len) * axis.stride;
        index = outer;
    }
    return at;
}

// The `count` elements from `index` on. To take LANES, `index` is a multiple of LANES.
INLINE Lanes fetch(int form, const Operand &operand, unsigned index, int count) {
    int type = type_of(form), access = access_of(form);
    if (access == ABSENT || access == CONSTANT) return splat(operand.constant);
    if (access == REPEATED) return splat(load(type, operand.data, locate(form, operand, index)));
    if (access == TOGETHER && count == LANES)
        return load_vector(type, operand.data, locate(form, operand, index));
    Lanes lanes = splat(0);
    EACH_OF(count, lane) lanes[lane] = load(type, operand.data, locate(form, operand, index + lane));
    return lanes;
}

// `dy` as it comes back through a ReLU that followed a batch norm.
INLINE float through_relu(float dy, float distance, float factor, float bias) {
    return fmaf(distance, factor, bias) <= 0 ? 0 : dy;
}
