// Each element of a dense output from the matching integers or bools of strided inputs. Arithmetic wraps.
#include "binary.cuh"
#include "integers.cuh"
#include "operand.cuh"

// After `Binary`, a choice and then each `IntegerFunction`.
enum { CHOOSE = GREATER_EQUAL + 1, AND, OR, XOR, NOT, SIGNUM, REMAINDER, MODULO };

SETTING(FORMULA);
SETTING(OUTPUT);
SETTING(A);
SETTING(B);
SETTING(C);

struct Args {
    Operand a, b, c;
    void *output;
    Alarms *alarms;
    unsigned len;
};

INLINE bool is_negative(Unsigned value) { return is_signed(type_of(A)) && Signed(value) < 0; }
INLINE Unsigned magnitude(Unsigned value) { return is_negative(value) ? 0 - value : value; }

INLINE bool relates(int relation, Unsigned a, Unsigned b) {
    return is_signed(type_of(A)) ? holds(relation, Signed(a), Signed(b)) : holds(relation, a, b);
}

INLINE Unsigned divide(const Args &args, Unsigned a, Unsigned b) {
    if (b == 0) return args.alarms->bad_input = 1;
    Unsigned quotient = magnitude(a) / magnitude(b);
    if (is_negative(a) != is_negative(b)) quotient = 0 - quotient;
    if (FORMULA == DIVIDE) return quotient;
    Unsigned rest = a - quotient * b;
    return FORMULA == MODULO && rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}

INLINE Unsigned evaluate(const Args &args, Unsigned a, Unsigned b, Unsigned c) {
    switch (FORMULA) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE:
    case REMAINDER:
    case MODULO: return divide(args, a, b);
    case MINIMUM: return relates(LESS, a, b) ? a : b;
    case MAXIMUM: return relates(LESS, a, b) ? b : a;
    case PRELU: return is_negative(a) ? a * b : a;
    case CHOOSE: return a ? b : c;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case NOT: return OUTPUT == BOOL ? !a : ~a;
    case SIGNUM: return is_negative(a) ? ~0ull : a != 0;
    default: return relates(FORMULA, a, b);
    }
}

KERNEL {
    unsigned index = thread_index();
    if (index >= args.len) return;
    auto element = [&](int form, const Operand &operand) {
        return is_given(form) ? load_integer(type_of(form), operand.data, locate(form, operand, index)) : 0;
    };
    store_integer(OUTPUT, args.output, index,
                  evaluate(args, element(A, args.a), element(B, args.b), element(C, args.c)));
}
