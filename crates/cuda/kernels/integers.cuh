// Integers and bools of any width, held in 64 bits.
#pragma once
#include "common.cuh"

using Signed = long long;
using Unsigned = unsigned long long;

INLINE bool is_signed(int type) { return I8 <= type && type <= I64; }
INLINE int bits_of(int type) { return type == BOOL ? 8 : 8 << (type - U8) % 4; }

// The bits of an integer, extended as its type requires.
INLINE Unsigned load_integer(int type, const void *data, int at) {
    int bits = bits_of(type);
    Unsigned value = bits == 8    ? static_cast<const unsigned char *>(data)[at]
                     : bits == 16 ? static_cast<const unsigned short *>(data)[at]
                     : bits == 32 ? static_cast<const unsigned *>(data)[at]
                                  : static_cast<const Unsigned *>(data)[at];
    if (type == BOOL) return value != 0;
    return is_signed(type) ? Unsigned(Signed(value << (64 - bits)) >> (64 - bits)) : value;
}

INLINE void store_integer(int type, void *data, int at, Unsigned value) {
    switch (bits_of(type)) {
    case 8: static_cast<unsigned char *>(data)[at] = value; break;
    case 16: static_cast<unsigned short *>(data)[at] = value; break;
    case 32: static_cast<unsigned *>(data)[at] = value; break;
    default: static_cast<Unsigned *>(data)[at] = value;
    }
}
