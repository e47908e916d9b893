// Moving bits without looking at them, in units of up to 16 bytes.
#pragma once
#include "common.cuh"

template <class Work> INLINE void with_unit(int bytes, Work work) {
    switch (bytes) {
    case 1: return work((unsigned char)0);
    case 2: return work((unsigned short)0);
    case 4: return work(0u);
    case 8: return work(0ull);
    default: return work(uint4{});
    }
}

INLINE void move(int bytes, const void *input, int from, void *output, int to) {
    with_unit(bytes, [&](auto unit) {
        using Unit = decltype(unit);
        static_cast<Unit *>(output)[to] = static_cast<const Unit *>(input)[from];
    });
}
