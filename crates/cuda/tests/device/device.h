// What the stand-ins for NVIDIA's libraries share.
#pragma once
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "fibers.h"

// A broken rule ends the process, so that no fallback can hide it.
#define REQUIRE(condition, ...) \
    do { \
        if (condition) break; \
        fprintf(stderr, "test device: " __VA_ARGS__), fprintf(stderr, " (%s:%d)\n", __FILE__, __LINE__); \
        abort(); \
    } while (false)

// The function of the same name in one of NVIDIA's own libraries.
#define REAL(file, name) \
    [] { \
        static void *function = dlsym(dlopen(NVIDIA "/" file, RTLD_LAZY), #name); \
        REQUIRE(function, "%s", dlerror()); \
        return reinterpret_cast<decltype(&name)>(function); \
    }()

inline std::recursive_mutex turn;
inline const pid_t process = getpid();
#define LOCKED \
    REQUIRE(getpid() == process, "a forked child has called %s", __func__); \
    std::lock_guard locked(turn)

struct Gpu {
    const char *name;
    int capability;
    size_t memory;
    // Whether blocks, warps and lanes run last to first.
    bool is_reversed;
    // Whether it runs no kernel and touches no large memory, so that it can take models of any size.
    bool is_hollow = false;
    size_t used = 0;

    // With few, small tests are work enough for what the back end keeps for large models.
    int multiprocessors() const { return !is_hollow ? 2 : capability < 90 ? 108 : 132; }
};

Gpu &current_gpu();
// Work waits in its stream until something waits for that stream.
void enqueue(void *stream, std::function<void()> work);
void require_stream(void *stream);
void require_no_capture(const char *what);
// For tests to ask how often this thread has done something.
inline thread_local std::map<std::string, long> counts;
// What the work that this thread has queued would take, in milliseconds that we make up.
inline thread_local long queued_time;
// Tests may have this thread wait here, where the real libraries may take seconds.
inline thread_local void (*before_compiling)() = [] {};

void *allocate(size_t bytes);
size_t release(void *data);
void check_bounds(const void *data, size_t bytes);
void require_allocated(const void *data, size_t bytes);

enum class Float { F16, BF16, F32 };
inline size_t size_of(Float type) { return type == Float::F32 ? 4 : 2; }
float read(Float type, const void *data, size_t at);
void write(Float type, void *data, size_t at, float value);

struct Kernel {
    void (*run)(const void *args);
    size_t size;
    std::map<std::string, int *> settings;
};

std::map<std::string, Kernel> &kernels();
void run_blocks(void (*run)(const void *), const void *args, unsigned blocks, bool is_reversed);
