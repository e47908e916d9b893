// `softmax(adjust(scale · Q Kᵀ)) V` in float32, with no score ever leaving the block.
//
// A block takes some queries of one head and meets the keys a tile at a time, keeping a running softmax. Its
// threads form a square. A line of it has ROWS queries, and each thread of the line has a few of the tile's
// keys and then a few columns of the result.
#include "operand.cuh"

enum Change { NONE, SCALE, TANH, ADD, MULTIPLY, REPLACE_FALSE, REPLACE_TRUE };
// In the order of `Zeroed`: which queries get zeros in place of NaN.
enum Zeroed { NEVER, WHEN_MASKED, WHEN_NAN };

SETTING(ROWS);
// The tiles of the result's columns that a block makes.
SETTING(SLABS);
SETTING(ZEROED);
SETTING(QUERY);
SETTING(KEY);
SETTING(VALUE);
SETTING(PAST_KEY);
SETTING(PAST_VALUE);
SETTING(SINKS);
SETTING(OUTPUT);
// Each packs a `Change`, and above its three bits the form of its mask.
SETTING(CHANGE_0);
SETTING(CHANGE_1);
SETTING(CHANGE_2);
SETTING(CHANGE_3);
SETTING(CHANGE_4);
SETTING(CHANGE_5);

constexpr int TILE = 64, LINE = 16, SHARE = TILE / LINE, MAX_ROWS = 4, MAX_SLABS = 2, MAX_CHANGES = 6;

#define EACH_ROW(row) UNROLL for (int row = 0; row < MAX_ROWS; row++) if (row < ROWS)
#define EACH_SLAB(slab) UNROLL for (int slab = 0; slab < MAX_SLABS; slab++) if (slab < SLABS)
#define EACH_SHARE(share) UNROLL for (int share = 0; share < SHARE; share++)

// One for each head, with a row for each token. Its form is TOGETHER if the rows can be read as vectors.
struct Matrices {
    Operand origins;
    int row_stride, column_stride;

    INLINE int place(int form, int head, int row, int column) const {
        return locate(form, origins, head) + row * row_stride + column * column_stride;
    }
};

struct Adjustment {
    Matrices mask;
    float constant;
};

struct Args {
    Matrices query, key, value, past_key, past_value, sinks, output;
    Adjustment adjustments[MAX_CHANGES];
    // For each sequence, the position of its first query and the number of its keys. It may be null.
    const int *sequences;
    Alarms *alarms;
    int heads_per_sequence, queries, keys, past_keys, depth, value_depth, is_causal, window;
    float scale;
};

// The padding puts the starts of eight neighbouring rows in different banks.
struct alignas(16) Tile {
    float rows[TILE][TILE + 4];

    INLINE float4 four(int row, int column) const {
        return *reinterpret_cast<const float4 *>(&rows[row][column]);
    }
};

// A thread's part of a tile of scores, or of the result.
using Part = float[MAX_ROWS][SHARE];

struct Span {
    int begin, end;
};

INLINE int least(int a, int b) { return a < b ? a : b; }

// Fills the first `height` rows of a tile with some rows and columns of a head's matrix, and then with zeros.
INLINE void stage(int form, const Matrices &from, int head, Span rows, Span columns, int height, Tile &tile) {
    int origin = from.place(form, head, rows.begin, columns.begin);
    int width = access_of(form) == TOGETHER ? LANES : 1;
    for (int at = threadIdx.x * width; at < height * TILE; at += BLOCK * width) {
        // Neighbouring threads read neighbouring elements.
        bool is_by_row = width == LANES || from.column_stride == 1;
        int row = is_by_row ? at / TILE : at % height, column = is_by_row ? at % TILE : at / height;
        Lanes values = splat(0);
        if (rows.begin + row < rows.end && columns.begin + column < columns.end)
            values = load(width, type_of(form), from.origins.data,
                          origin + row * from.row_stride + column * from.column_stride);
        store(width, F32, tile.rows[row], column, values);
    }
}

INLINE float dot(float4 a, float4 b, float sum) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// What a thread knows of its queries.
struct Attending {
    const Args &args;
    Tile &left, &right;
    int head, first_query, first_column;
    int line = threadIdx.x / LINE, seat = threadIdx.x % LINE;
    // Its `totals` are of its own keys. Being finite, the greatest score takes one of -∞ to a weight of zero.
    float greatest[MAX_ROWS] = {}, totals[MAX_ROWS] = {};
    Part sums[MAX_SLABS] = {};

    INLINE int query(int row) const { return first_query + line * ROWS + row; }

    INLINE Span visible(int query) const {
        if (!args.sequences) return {0, args.keys};
        const int *sequence = args.sequences + head / args.heads_per_sequence * 2;
        int end = args.is_causal ? least(sequence[1], sequence[0] + query + 1) : sequence[1];
        return {end - least(end, args.window), end};
    }

    INLINE void start() {
        float sink = -infinity();
        if (is_given(SINKS))
            sink = load(type_of(SINKS), args.sinks.origins.data, args.sinks.place(SINKS, head, 0, 0));
        EACH_ROW(row) {
            greatest[row] = fmaxf(sink, -largest_finite(F32));
            totals[row] = seat == 0 ? expf(sink - greatest[row]) : 0;
        }
    }

    INLINE void score(int form, const Matrices &key, Span keys, Part &scores) {
        for (int first = 0; first < args.depth; first += TILE) {
            __syncthreads();
            stage(QUERY, args.query, head, {first_query, args.queries}, {first, args.depth}, LINE * ROWS,
                  left);
            stage(form, key, head, keys, {first, args.depth}, TILE, right);
            __syncthreads();
            int len = query(0) < args.queries ? least(TILE, args.depth - first) : 0;
            for (int at = 0; at < len; at += 4) {
                float4 others[SHARE];
                EACH_SHARE(share) others[share] = right.four(share * LINE + seat, at);
                EACH_ROW(row) {
                    float4 own = left.four(line * ROWS + row, at);
                    EACH_SHARE(share) scores[row][share] = dot(own, others[share], scores[row][share]);
                }
            }
        }
    }

    INLINE float adjust(int setting, const Adjustment &adjustment, int query, int key, float score) const {
        int change = setting & 7, form = setting >> 3;
        if (change == NONE) return score;
        if (change == SCALE) return __fmul_rn(score, adjustment.constant);
        if (change == TANH) return tanhf(score);
        const Matrices &mask = adjustment.mask;
        float value = load(type_of(form), mask.origins.data, mask.place(form, head, query, key));
        if (change == ADD) return score + value;
        if (change == MULTIPLY) return __fmul_rn(score, value);
        return (value != 0) == (change == REPLACE_TRUE) ? adjustment.constant : score;
    }

    INLINE float adjusted(int query, int key, float score) const {
        score = adjust(CHANGE_0, args.adjustments[0], query, key, __fmul_rn(score, args.scale));
        score = adjust(CHANGE_1, args.adjustments[1], query, key, score);
        score = adjust(CHANGE_2, args.adjustments[2], query, key, score);
        score = adjust(CHANGE_3, args.adjustments[3], query, key, score);
        score = adjust(CHANGE_4, args.adjustments[4], query, key, score);
        return adjust(CHANGE_5, args.adjustments[5], query, key, score);
    }

    // Leaves the weights in the left tile, and brings the sums to their scale.
    INLINE void weigh(Span keys, Part &scores) {
        __syncthreads();
        EACH_ROW(row) {
            Span seen = query(row) < args.queries ? visible(query(row)) : Span{0, 0};
            float most = greatest[row];
            EACH_SHARE(share) {
                int key = keys.begin + share * LINE + seat;
                bool is_seen = seen.begin <= key && key < least(seen.end, keys.end);
                scores[row][share] = is_seen ? adjusted(query(row), key, scores[row][share]) : -infinity();
                most = fmaxf(most, scores[row][share]);
            }
            most = across(LINE, most, [](float a, float b) { return fmaxf(a, b); });
            float factor = expf(greatest[row] - most);
            greatest[row] = most, totals[row] *= factor;
            EACH_SHARE(share) {
                float weight = expf(scores[row][share] - most);
                left.rows[line * ROWS + row][share * LINE + seat] = weight;
                totals[row] += weight;
                EACH_SLAB(slab) sums[slab][row][share] *= factor;
            }
        }
    }

    INLINE void blend(int form, const Matrices &value, Span keys) {
        EACH_SLAB(slab) {
            if (slab > 0) __syncthreads();
            stage(form, value, head, keys, {first_column + slab * TILE, args.value_depth}, TILE, right);
            __syncthreads();
            int len = query(0) < args.queries ? least(TILE, keys.end - keys.begin) : 0;
            for (int at = 0; at < len; at += 4) {
                float4 a = right.four(at, seat * SHARE), b = right.four(at + 1, seat * SHARE);
                float4 c = right.four(at + 2, seat * SHARE), d = right.four(at + 3, seat * SHARE);
                float4 columns[] = {
                    {a.x, b.x, c.x, d.x}, {a.y, b.y, c.y, d.y}, {a.z, b.z, c.z, d.z}, {a.w, b.w, c.w, d.w}};
                EACH_ROW(row) {
                    float4 weights = left.four(line * ROWS + row, at);
                    EACH_SHARE(share)
                        sums[slab][row][share] = dot(weights, columns[share], sums[slab][row][share]);
                }
            }
        }
    }

    // Meets those of the `stored` keys that some query of the block sees.
    INLINE void meet(int key_form, const Matrices &key, int value_form, const Matrices &value, Span stored) {
        int begin = visible(first_query).begin;
        int end = least(stored.end, visible(least(first_query + LINE * ROWS, args.queries) - 1).end);
        for (int first = begin < stored.begin ? stored.begin : begin; first < end; first += TILE) {
            Span rows = {first - stored.begin, end - stored.begin};
            Part scores = {};
            score(key_form, key, rows, scores);
            weigh({first, end}, scores);
            blend(value_form, value, rows);
        }
    }

    INLINE void finish() {
        EACH_ROW(row) {
            float total = sum_across(LINE, totals[row]);
            bool is_zeroed = (ZEROED != NEVER && total == 0) || (ZEROED == WHEN_NAN && is_nan(total));
            EACH_SLAB(slab)
                EACH_SHARE(share) {
                    int column = first_column + slab * TILE + seat * SHARE + share;
                    if (query(row) >= args.queries || column >= args.value_depth) continue;
                    float result = is_zeroed ? 0 : sums[slab][row][share] / total;
                    watch(1, type_of(OUTPUT), args.alarms, splat(result));
                    store(type_of(OUTPUT), const_cast<void *>(args.output.origins.data),
                          args.output.place(OUTPUT, head, query(row), column), result);
                }
        }
    }
};

KERNEL {
    __shared__ Tile left, right;
    int height = LINE * ROWS, down = (args.queries + height - 1) / height;
    int width = TILE * SLABS, along = (args.value_depth + width - 1) / width, block = blockIdx.x;
    Attending own{
        args, left, right, block / along / down, block / along % down * height, block % along * width};
    own.start();
    if (is_given(PAST_KEY))
        own.meet(PAST_KEY, args.past_key, PAST_VALUE, args.past_value, {0, args.past_keys});
    own.meet(KEY, args.key, VALUE, args.value, {args.past_keys, args.keys});
    own.finish();
}
