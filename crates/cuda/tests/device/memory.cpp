// Device memory. Each allocation has a region of its own, so an address says which one it must lie in.
#include <sys/mman.h>

#include "device.h"

namespace memory {
constexpr size_t REGION = size_t(1) << 31, REGIONS = 4096;
// No allocation is aligned to more than is promised.
constexpr size_t LEAD = 4096 + 256;
constexpr int FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

char *const base = static_cast<char *>(mmap(nullptr, REGION *REGIONS, PROT_NONE, FLAGS, -1, 0));
size_t sizes[REGIONS], last;

inline size_t region(const void *data) { return (size_t(data) - size_t(base)) / REGION; }
} // namespace memory

// A kernel's stack and a test's own arrays lie outside every region.
void check_bounds(const void *data, size_t bytes) {
    using namespace memory;
    if (region(data) >= REGIONS) return;
    size_t offset = (size_t(data) - size_t(base)) % REGION, size = sizes[region(data)];
    REQUIRE(offset >= LEAD && offset - LEAD + bytes <= size, "%zu bytes at %zd of an allocation of %zu",
            bytes, offset - LEAD, size);
}

// New memory reads as NaN.
void *allocate(size_t bytes) {
    using namespace memory;
    REQUIRE(base != MAP_FAILED && bytes > 0 && LEAD + bytes <= REGION, "an allocation of %zu bytes", bytes);
    for (size_t tried = 0; sizes[last = (last + 1) % REGIONS]; tried++)
        REQUIRE(tried < REGIONS, "too many allocations");
    mprotect(base + last * REGION, LEAD + bytes, PROT_READ | PROT_WRITE);
    sizes[last] = bytes;
    return memset(base + last * REGION + LEAD, 0xff, current_gpu().is_hollow ? 0 : bytes);
}

size_t release(void *data) {
    using namespace memory;
    require_allocated(data, 1);
    size_t bytes = sizes[region(data)];
    sizes[region(data)] = 0;
    mmap(base + region(data) * REGION, LEAD + bytes, PROT_NONE, FLAGS | MAP_FIXED, -1, 0);
    return bytes;
}

void require_allocated(const void *data, size_t bytes) {
    REQUIRE(memory::region(data) < memory::REGIONS, "%p is not device memory", data);
    check_bounds(data, bytes);
}

float read(Float type, const void *data, size_t at) {
    if (type == Float::F32) return static_cast<const float *>(data)[at];
    unsigned short bits = static_cast<const unsigned short *>(data)[at];
    return type == Float::F16 ? from_f16(bits) : bits_as<float>(unsigned(bits) << 16);
}

void write(Float type, void *data, size_t at, float value) {
    unsigned bits = bits_as<unsigned>(value);
    if (type == Float::F32) static_cast<float *>(data)[at] = value;
    else if (type == Float::F16) static_cast<unsigned short *>(data)[at] = to_f16(value);
    else
        static_cast<unsigned short *>(data)[at] =
            value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// What the compiler's instrumentation of the kernels calls.
#define HOOKS(bytes) \
    void __asan_load##bytes##_noabort(void *data) { check_bounds(data, bytes); } \
    void __asan_store##bytes##_noabort(void *data) { check_bounds(data, bytes); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16) void __asan_loadN_noabort(void *data, size_t bytes) {
    check_bounds(data, bytes);
}
void __asan_storeN_noabort(void *data, size_t bytes) { check_bounds(data, bytes); }
void __asan_before_dynamic_init(const void *) {}
void __asan_after_dynamic_init() {}
void __ubsan_handle_type_mismatch_v1(void *, void *data) {
    REQUIRE(false, "a misaligned access at %p", data);
}
}
