// A chain of elementwise operations, whose values stay in registers. The settings spell it out link by link.
#include "activations.cuh"
#include "binary.cuh"
#include "operand.cuh"

// The three low bits of a link's setting. Above them are four fields of six bits: the number of its operand,
// `Function` or `Binary`, and then the places of its inputs. An operand has its form in place of those.
enum Link { UNUSED, NUMBER, OPERAND, ACTIVATION, BINARY, SELECTION };

// The places are octal.
// clang-format off
#define EIGHT(use, n) use(n##0) use(n##1) use(n##2) use(n##3) use(n##4) use(n##5) use(n##6) use(n##7)
#define EACH_LINK(use) \
    EIGHT(use, 00) EIGHT(use, 01) EIGHT(use, 02) EIGHT(use, 03) EIGHT(use, 04) EIGHT(use, 05) EIGHT(use, 06) EIGHT(use, 07)
#define DECLARE(place) SETTING(LINK_##place);
// clang-format on

EACH_LINK(DECLARE)
SETTING(LAST);
SETTING(OUTPUT);

constexpr int MAX_LINKS = 64, MAX_OPERANDS = 12;

struct Args {
    Operand operands[MAX_OPERANDS];
    // Of each activation. A number is the first of them.
    Parameters parameters[MAX_LINKS];
    void *output;
    Alarms *alarms;
    unsigned len;
};

struct Chain {
    const Args &args;
    unsigned index;
    int count;
    bool is_tamed;
    Lanes values[MAX_LINKS];

    INLINE Chain(const Args &args, unsigned index, int count, bool is_tamed)
        : args(args), index(index), count(count), is_tamed(is_tamed) {
#define FOLLOW(place) follow(place, LINK_##place);
        EACH_LINK(FOLLOW)
    }

    INLINE void follow(int place, int setting) {
        int link = setting & 7, number = setting >> 3 & 63, form = setting >> 9;
        if (link == UNUSED) return;
        Lanes &own = values[place];
        own = link == OPERAND ? fetch(form, args.operands[number], index, count)
                              : splat(args.parameters[place].a);
        EACH_OF(count, lane) {
            auto input = [&](int field) { return values[form >> 6 * field & 63][lane]; };
            if (link == OPERAND && is_tamed) own[lane] = tamed(type_of(form), own[lane]);
            if (link == ACTIVATION) own[lane] = activate(number, args.parameters[place], input(0));
            if (link == BINARY) own[lane] = combine(number, input(0), input(1));
            if (link == SELECTION) own[lane] = input(0) != 0 ? input(1) : input(2);
        }
    }
};

// Results beyond float16's range are made again of tamed operands. The loop keeps that from doubling the
// code.
INLINE void compute(const Args &args, unsigned index, int count) {
    _Pragma("unroll 1") for (int round = 0; round < 2; round++) {
        Lanes results = Chain(args, index, count, round == 1).values[LAST];
        if (round == 1) return watch(count, OUTPUT, args.alarms, results);
        store(count, OUTPUT, args.output, index, results);
        if (!overflows(count, OUTPUT, results)) return;
    }
}

KERNEL {
    unsigned index = thread_index() * LANES;
    if (index + LANES <= args.len) return compute(args, index, LANES);
    _Pragma("unroll 1") for (; index < args.len; index++) compute(args, index, 1);
}
