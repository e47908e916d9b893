// Transposes a batch of matrices through shared memory, so that reads and writes both run along rows.
#include "units.cuh"

SETTING(BYTES);

struct Args {
    const void *input;
    void *output;
    // Of the input.
    unsigned rows, columns;
};

KERNEL {
    unsigned across = (args.columns + WARP - 1) / WARP, down = (args.rows + WARP - 1) / WARP;
    unsigned left = blockIdx.x % across * WARP, top = blockIdx.x / across % down * WARP;
    unsigned start = blockIdx.x / across / down * args.rows * args.columns, x = threadIdx.x % WARP;
    with_unit(BYTES, [&](auto unit) {
        using Unit = decltype(unit);
        // The extra column puts the elements of a column in different banks.
        __shared__ Unit tile[WARP][WARP + 1];
        for (unsigned y = threadIdx.x / WARP; y < WARP; y += BLOCK / WARP)
            if (top + y < args.rows && left + x < args.columns)
                tile[y][x] =
                    static_cast<const Unit *>(args.input)[start + (top + y) * args.columns + left + x];
        __syncthreads();
        for (unsigned y = threadIdx.x / WARP; y < WARP; y += BLOCK / WARP)
            if (left + y < args.columns && top + x < args.rows)
                static_cast<Unit *>(args.output)[start + (left + y) * args.rows + top + x] = tile[x][y];
    });
}
