// One of the real cuDNN's descriptors, with a copy of what was set on it.
#pragma once
#include <cudnn.h>

#include <set>

#include "device.h"

namespace cudnn {
// Attributes of our own, which tell of a plan. An engine's rank is its place in the heuristics' answer.
enum { GRAPH = -9, RANK, NOTES, IS_COMPILED, IS_FALLBACK, WORKSPACE_BYTES };

struct Descriptor;
inline std::set<const void *> alive;

inline Descriptor &descriptor(const void *pointer) {
    REQUIRE(alive.count(pointer), "a descriptor is used after it was destroyed");
    return *static_cast<Descriptor *>(const_cast<void *>(pointer));
}

struct Descriptor {
    int type;
    cudnnBackendDescriptor_t real = nullptr;
    // Each value is widened to eight bytes.
    std::map<int, std::vector<int64_t>> attributes;
    // The attributes whose values are descriptors.
    std::set<int> parts;
    bool is_final = false, has_run = false;

    bool has(int name) const { return attributes.count(name); }
    const std::vector<int64_t> &all(int name) const {
        REQUIRE(has(name), "attribute %d is missing", name);
        return attributes.at(name);
    }
    template <class T = int64_t> T one(int name) const { return bits_as<T>(all(name)[0]); }
    Descriptor &part(int name, size_t index = 0) const {
        return descriptor(bits_as<void *>(all(name).at(index)));
    }
    void set_part(int name, const Descriptor &it) { attributes[name] = {int64_t(&it)}, parts.insert(name); }
    bool is_noted(cudnnBackendNumericalNote_t note) const { return one(NOTES) >> note & 1; }
};

// Checks a plan, and queues what it computes.
void launch(const Descriptor &plan, const Descriptor &pack, cudaStream_t stream);
} // namespace cudnn
