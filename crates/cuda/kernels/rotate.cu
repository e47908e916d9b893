// Rotary embedding: turns pairs of each head's elements by the angles of their token's position.
#include "integers.cuh"

// In the order of `Positions`.
enum Positions { STANDARD, EACH, FIRST };

SETTING(POSITIONS);
SETTING(IS_INTERLEAVED);
SETTING(WIDTH);
SETTING(INPUT);
SETTING(COSINES);
SETTING(SINES);
SETTING(IDS);
SETTING(OUTPUT);

struct Args {
    // Without ids, the tables have a row for each token.
    const void *input, *cosines, *sines, *ids;
    void *output;
    Alarms *alarms;
    unsigned len, id_count, tokens, depth, sequence_stride, token_stride, pairs, angles;
};

// An element's row in the tables, which may be out of range.
INLINE Unsigned row_of(const Args &args, unsigned index) {
    unsigned sequence = index / args.sequence_stride, token = index / args.token_stride % args.tokens;
    if (!args.ids) return (sequence * args.tokens + token) % args.angles;
    unsigned place = POSITIONS == FIRST ? sequence : sequence * args.tokens + token;
    Unsigned id = load_integer(IDS, args.ids, place % args.id_count);
    if (POSITIONS == FIRST) return id + token;
    return POSITIONS == STANDARD && Signed(id) < 0 ? id + args.angles : id;
}

KERNEL {
    unsigned index = thread_index() * WIDTH, column = index % args.depth;
    if (index >= args.len) return;
    Lanes values = load(WIDTH, INPUT, args.input, index);
    if (column < 2 * args.pairs) {
        Unsigned row = row_of(args, index);
        if (row >= args.angles) {
            args.alarms->bad_input = 1;
            return;
        }
        bool is_second = IS_INTERLEAVED ? column % 2 : column >= args.pairs;
        unsigned distance = IS_INTERLEAVED ? 1 : args.pairs;
        unsigned angle = row * args.pairs + (IS_INTERLEAVED ? column / 2 : column - is_second * args.pairs);
        Lanes partners = load(WIDTH, INPUT, args.input, is_second ? index - distance : index + distance);
        Lanes cosines = load(WIDTH, COSINES, args.cosines, angle),
              sines = load(WIDTH, SINES, args.sines, angle);
        EACH_OF(WIDTH, lane)
            values[lane] =
                values[lane] * cosines[lane] + partners[lane] * (is_second ? sines[lane] : -sines[lane]);
    }
    watch(WIDTH, OUTPUT, args.alarms, values);
    store(WIDTH, OUTPUT, args.output, index, values);
}
