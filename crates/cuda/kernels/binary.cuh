// Functions of two floats. Each is rounded by itself, so that a chain of them gives what single steps would.
#pragma once
#include "common.cuh"

// In the order of `Arithmetic`, and then of `Comparison`.
enum Binary {
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    POWER,
    MINIMUM,
    MAXIMUM,
    PRELU,
    EQUAL,
    NOT_EQUAL,
    LESS,
    LESS_EQUAL,
    GREATER,
    GREATER_EQUAL
};

template <class T> INLINE bool holds(int relation, T a, T b) {
    switch (relation) {
    case EQUAL: return a == b;
    case NOT_EQUAL: return a != b;
    case LESS: return a < b;
    case LESS_EQUAL: return a <= b;
    case GREATER: return a > b;
    default: return a >= b;
    }
}

INLINE float combine(int binary, float a, float b) {
    switch (binary) {
    case ADD: return __fadd_rn(a, b);
    case SUBTRACT: return __fadd_rn(a, -b);
    case MULTIPLY: return __fmul_rn(a, b);
    case DIVIDE: return a / b;
    case POWER: return powf(a, b);
    case MINIMUM: return lesser(a, b);
    case MAXIMUM: return greater(a, b);
    case PRELU: return a < 0 ? a * b : a;
    default: return holds(binary, a, b);
    }
}
