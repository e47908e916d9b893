// Runs a block's threads as fibers. Each warp goes as far as it can before the next starts, so a missing
// barrier shows in one order of the warps or in the other.
#include <setjmp.h>
#include <ucontext.h>

#include "device.h"

Index threadIdx, blockIdx;

namespace fibers {
constexpr unsigned BLOCK = 256, WARP = 32;
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fiber {
    jmp_buf place;
    State state;
    unsigned long long offered, taken;
    int distance;
    char stack[1 << 15];
} threads[BLOCK];

jmp_buf scheduler;
void (*kernel)(const void *);
const void *arguments;

void stop(State state) {
    threads[threadIdx.x].state = state;
    if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(threads[thread].place, 1);
}

// Contexts only give the fibers their stacks, since switching by them costs a system call.
void start(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {threads[thread].stack, 0, sizeof threads[thread].stack};
    makecontext(
        &context,
        [] {
            for (;; kernel(arguments)) stop(DONE);
        },
        0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

State run_warp(unsigned first, bool is_reversed) {
    Fiber *lanes = threads + first;
    for (;;) {
        for (unsigned lane = 0; lane < WARP; lane++) {
            unsigned thread = first + (is_reversed ? WARP - 1 - lane : lane);
            if (threads[thread].state != DONE) resume(thread);
        }
        for (unsigned lane = 0; lane < WARP; lane++)
            REQUIRE(lanes[lane].state == lanes[0].state, "only some lanes reach a shuffle or a barrier");
        if (lanes[0].state != AT_SHUFFLE) return lanes[0].state;
        for (unsigned lane = 0; lane < WARP; lane++)
            lanes[lane].taken = lanes[lane ^ lanes[lane].distance].offered;
    }
}
} // namespace fibers

void __syncthreads() { fibers::stop(fibers::AT_BARRIER); }

unsigned long long shuffle(unsigned long long bits, int distance) {
    fibers::Fiber &own = fibers::threads[threadIdx.x];
    own.offered = bits, own.distance = distance;
    fibers::stop(fibers::AT_SHUFFLE);
    return own.taken;
}

void run_blocks(void (*run)(const void *), const void *args, unsigned blocks, bool is_reversed) {
    using namespace fibers;
    for (unsigned thread = 0; !kernel && thread < BLOCK; thread++) start(thread);
    kernel = run, arguments = args;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = is_reversed ? blocks - 1 - block : block;
        for (Fiber &thread : threads) thread.state = READY;
        for (unsigned waiting = BLOCK; waiting > 0;) {
            waiting = 0;
            for (unsigned first = 0; first < BLOCK; first += WARP)
                waiting +=
                    WARP * (run_warp(is_reversed ? BLOCK - WARP - first : first, is_reversed) == AT_BARRIER);
            REQUIRE(waiting % BLOCK == 0, "only some warps reach a barrier");
        }
    }
}

std::map<std::string, Kernel> &kernels() {
    static std::map<std::string, Kernel> all;
    return all;
}

Setting::Setting(const char *file, const char *name, int *value) {
    kernels()[basename(file)].settings[name] = value;
}

Entry::Entry(const char *file, void (*run)(const void *), size_t size) {
    kernels()[basename(file)].run = run;
    kernels()[basename(file)].size = size;
}
