// Wraps cuDNN. The real library builds every descriptor, lists the engines and builds their plans, for a
// description of the GPU in place of a handle. Only running a plan is left to engines.cpp.
#include <algorithm>
#include <list>
#include <sstream>

#include "descriptor.h"

#define CUDNN(name) REAL("cudnn/lib/libcudnn.so.9", name)

struct cudnnContext {
    Gpu *gpu;
    cudaStream_t stream = nullptr;
};

// cuDNN looks these up in the driver. It loads the code that it compiles, and never gets to run it.
#define DRIVER(function, symbol, result) \
    extern "C" int function(void **handle) asm(symbol); \
    int function(void **handle) { return result; }
#define LOADS(name) DRIVER(driver_##name, #name, (*handle = &turn, 0))
#define IGNORES(name) DRIVER(driver_##name, #name, 0)
#define REFUSES(name) DRIVER(driver_##name, #name, cudaErrorNotSupported)

// clang-format off
LOADS(cuLibraryLoadData) LOADS(cuLibraryGetKernel) LOADS(cuKernelGetFunction) IGNORES(cuLibraryUnload)
IGNORES(cuKernelSetAttribute) REFUSES(cuKernelGetAttribute) REFUSES(cuLibraryLoadFromFile)
REFUSES(cuGetErrorName) REFUSES(cuCtxGetCurrent) REFUSES(cuCtxGetLimit) REFUSES(cuCtxPopCurrent)
REFUSES(cuCtxPushCurrent) REFUSES(cuStreamGetCtx) REFUSES(cuLinkCreate) REFUSES(cuLinkAddData)
REFUSES(cuLinkComplete) REFUSES(cuLinkDestroy) REFUSES(cuLaunchCooperativeKernel) REFUSES(cuLaunchKernelEx)
REFUSES(cuOccupancyMaxPotentialClusterSize) REFUSES(cuModuleUnload) REFUSES(cuTensorMapEncodeIm2col)
REFUSES(cuTensorMapEncodeTiled)
// clang-format on

namespace cudnn {
void require_accepted(cudnnStatus_t status) {
    char detail[1024] = "";
    if (status != CUDNN_STATUS_SUCCESS) CUDNN(cudnnGetLastErrorString)(detail, sizeof detail);
    REQUIRE(status == CUDNN_STATUS_SUCCESS, "cuDNN refuses a descriptor with status %d: %s", status, detail);
}

// A descriptor for our own questions to the real library.
struct Real {
    cudnnBackendDescriptor_t it;

    explicit Real(cudnnBackendDescriptorType_t type) {
        require_accepted(CUDNN(cudnnBackendCreateDescriptor)(type, &it));
    }
    Real(const Real &) = delete;
    ~Real() { CUDNN(cudnnBackendDestroyDescriptor)(it); }
};

void set(void *real, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const void *values,
         int64_t count = 1) {
    require_accepted(CUDNN(cudnnBackendSetAttribute)(real, name, type, count, values));
}

// Takes the room for the values, and returns as much of it as was filled.
template <class T>
std::vector<T> get(void *real, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   std::vector<T> values) {
    int64_t count;
    require_accepted(CUDNN(cudnnBackendGetAttribute)(real, name, type, values.size(), &count, values.data()));
    values.resize(std::min<size_t>(count, values.size()));
    return values;
}

// Most figures are those of a T4, an A100 and an H100.
void describe_gpu(void *real, cudnnBackendAttributeName_t name) {
    static std::map<const Gpu *, Real *> described;
    const Gpu &gpu = current_gpu();
    if (!described.count(&gpu)) {
        auto by_age = [&](int old, int ampere, int hopper) {
            return gpu.capability < 80 ? old : gpu.capability < 90 ? ampere : hopper;
        };
        std::ostringstream json;
        json << R"({"deviceName":")" << gpu.name << R"(","deviceVer":)" << 10 * gpu.capability
             << R"(,"multiProcessorCount":)" << gpu.multiprocessors() << R"(,"totalGlobalMem":)" << gpu.memory
             << R"(,"maxSharedMemoryPerBlockOptin":)" << by_age(65536, 166912, 232448)
             << R"(,"reservedSharedMemoryPerBlock":)" << by_age(0, 1024, 1024) << R"(,"maxThreadsPerSM":)"
             << by_age(1024, 2048, 2048) << R"(,"maxCtasPerSM":)" << by_age(16, 32, 32)
             << R"(,"l2CacheSize":)" << (by_age(4, 40, 50) << 20) << R"(,"memoryBusWidth":)"
             << by_age(256, 5120, 5120) << R"(,"smClockRateKHz":)" << by_age(1590000, 1410000, 1980000)
             << R"(,"memClockRateKHz":)" << by_age(5001000, 1593000, 2619000) << R"(,"driverVer":)"
             << CUDART_VERSION << R"(,"warpSize":32,"maxSharedMemoryPerBlock":49152,
                "oversizedSharedMemoryPerBlock":0,"maxRegistersPerSM":65536,"regsPerBlock":65536,
                "maxThreadsPerBlock":1024,"maxBlockSize":[1024,1024,64],
                "maxGridSize":[2147483647,65535,65535],"supportCoopLaunch":1,"pciDeviceId":0,"isTccDriver":0,
                "cudaDeviceId":0})";
        void *it = (described[&gpu] = new Real(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR))->it;
        set(it, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json.str().c_str(),
            json.str().size());
        require_accepted(CUDNN(cudnnBackendFinalize)(it));
    }
    set(real, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &described[&gpu]->it);
}

// What cuDNN says of the engine of a configuration. The notes are sets of bits.
struct Engine {
    int64_t number, notes = 0, behaviour = 0;

    explicit Engine(void *configuration) {
        Real engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
        get<void *>(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, {engine.it});
        number = get<int64_t>(engine.it, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, {0}).at(0);
        std::vector<int> room(32);
        for (int note : get(engine.it, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, room))
            notes |= 1 << note;
        for (int note : get(engine.it, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, room))
            behaviour |= 1 << note;
    }
};

// The numbers of the engines that cuDNN only expects to work.
const std::vector<int64_t> &fallbacks(Descriptor &graph) {
    if (graph.has(IS_FALLBACK)) return graph.all(IS_FALLBACK);
    Real heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_FALLBACK;
    set(heuristics.it, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, &graph.real);
    set(heuristics.it, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
    describe_gpu(heuristics.it, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    require_accepted(CUDNN(cudnnBackendFinalize)(heuristics.it));
    std::list<Real> owned;
    std::vector<void *> room;
    while (room.size() < 16) room.push_back(owned.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).it);
    std::vector<int64_t> &numbers = graph.attributes[IS_FALLBACK];
    for (void *it : get(heuristics.it, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room))
        numbers.push_back(Engine(it).number);
    return numbers;
}

// Gives a plan that was built from a configuration our own attributes.
void annotate(Descriptor &plan) {
    const Descriptor &configuration = plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    bool is_ranked = configuration.has(RANK);
    Descriptor &graph =
        is_ranked ? configuration.part(GRAPH)
                  : configuration.part(CUDNN_ATTR_ENGINECFG_ENGINE).part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
    Engine engine(configuration.real);
    auto &numbers = fallbacks(graph);
    plan.parts.clear();
    plan.attributes = {
        {RANK, {is_ranked ? configuration.one(RANK) : -1}},
        {NOTES, {engine.notes}},
        {IS_COMPILED, {engine.behaviour >> CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1}},
        {IS_FALLBACK, {std::count(numbers.begin(), numbers.end(), engine.number) > 0}},
        {WORKSPACE_BYTES, get<int64_t>(plan.real, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, {0})},
    };
    plan.set_part(GRAPH, graph);
    counts["built engines"]++, counts["compiled engines"] += plan.one(IS_COMPILED);
}

// A saved plan is our copy of it, followed by the real library's own text.
void save(const Descriptor &it, std::ostream &text) {
    text << it.type << ' ' << it.attributes.size() << ' ';
    for (auto &[name, values] : it.attributes) {
        text << name << ' ' << it.parts.count(name) << ' ' << values.size() << ' ';
        for (size_t index = 0; index < values.size(); index++)
            if (it.parts.count(name)) save(it.part(name, index), text);
            else text << values[index] << ' ';
    }
}

// The parts are never freed.
Descriptor &restore(Descriptor &it, std::istream &text) {
    size_t attributes, is_part, count;
    alive.insert(&it), text >> it.type >> attributes;
    for (int name; attributes-- > 0;) {
        REQUIRE(text >> name >> is_part >> count, "a saved plan is damaged");
        if (is_part) it.parts.insert(name);
        for (int64_t &value : it.attributes[name] = std::vector<int64_t>(count))
            if (is_part) value = int64_t(&restore(*new Descriptor{}, text));
            else text >> value;
    }
    return it;
}

size_t attribute_size(cudnnBackendAttributeType_t type) {
    std::set wide = {CUDNN_TYPE_HANDLE, CUDNN_TYPE_INT64, CUDNN_TYPE_DOUBLE, CUDNN_TYPE_VOID_PTR,
                     CUDNN_TYPE_BACKEND_DESCRIPTOR};
    return type == CUDNN_TYPE_BOOLEAN ? sizeof(bool) : wide.count(type) ? 8 : 4;
}
} // namespace cudnn

using namespace cudnn;

size_t cudnnGetVersion() { return CUDNN(cudnnGetVersion)(); }
size_t cudnnGetCudartVersion() { return CUDNN(cudnnGetCudartVersion)(); }
const char *cudnnGetErrorString(cudnnStatus_t status) { return CUDNN(cudnnGetErrorString)(status); }
void cudnnGetLastErrorString(char *message, size_t size) { CUDNN(cudnnGetLastErrorString)(message, size); }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    return *handle = new cudnnContext{&current_gpu()}, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *pointer) {
    LOCKED;
    auto it = new Descriptor{type};
    require_accepted(CUDNN(cudnnBackendCreateDescriptor)(type, &it->real));
    alive.insert(*pointer = it);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t pointer) {
    LOCKED;
    Descriptor &it = descriptor(pointer);
    require_accepted(CUDNN(cudnnBackendDestroyDescriptor)(it.real));
    alive.erase(pointer), delete &it;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t pointer, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    LOCKED;
    Descriptor &it = descriptor(pointer);
    REQUIRE(!it.is_final, "a finished descriptor is changed");
    if (type == CUDNN_TYPE_HANDLE) {
        cudnnHandle_t handle = *static_cast<const cudnnHandle_t *>(values);
        REQUIRE(handle->gpu == &current_gpu(), "the handle is another GPU's");
        require_stream(handle->stream);
        if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
            describe_gpu(it.real, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
        return CUDNN_STATUS_SUCCESS;
    }
    if (name == CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION) {
        std::istringstream text(std::string(static_cast<const char *>(values), count));
        restore(it, text), text >> std::ws;
        set(it.real, name, type, static_cast<const char *>(values) + text.tellg(), count - text.tellg());
        return CUDNN_STATUS_SUCCESS;
    }
    std::vector<int64_t> widened(count);
    std::vector<void *> reals;
    for (int64_t index = 0; index < count; index++) {
        memcpy(&widened[index], static_cast<const char *>(values) + index * attribute_size(type),
               attribute_size(type));
        if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) continue;
        Descriptor &part = descriptor(bits_as<void *>(widened[index]));
        REQUIRE(part.is_final, "an unfinished descriptor is used");
        reals.push_back(part.real), it.parts.insert(name);
    }
    it.attributes[name] = widened;
    set(it.real, name, type, reals.empty() ? values : reals.data(), count);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t pointer) {
    int type = static_cast<Descriptor *>(pointer)->type;
    if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) before_compiling();
    LOCKED;
    Descriptor &it = descriptor(pointer);
    require_no_capture("building a descriptor");
    if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) describe_gpu(it.real, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    if (type == CUDNN_BACKEND_ENGINE_DESCRIPTOR) describe_gpu(it.real, CUDNN_ATTR_ENGINE_DEVICEPROP);
    cudnnStatus_t status = CUDNN(cudnnBackendFinalize)(it.real);
    // An engine may turn a graph down. Any other refusal is the back end's fault.
    std::set engines = {CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                        CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
    if (status != CUDNN_STATUS_SUCCESS && engines.count(cudnnBackendDescriptorType_t(type))) return status;
    require_accepted(status);
    if (it.has(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)) annotate(it);
    it.is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const pointer,
                                       cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                       int64_t room, int64_t *count, void *values) {
    LOCKED;
    const Descriptor &it = descriptor(pointer);
    REQUIRE(it.is_final, "an unfinished descriptor is read");
    if (name == CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION) {
        std::ostringstream text;
        require_accepted(CUDNN(cudnnBackendGetAttribute)(it.real, name, type, 0, count, nullptr));
        std::vector<char> json = get(it.real, name, type, std::vector<char>(*count));
        save(it, text), text.write(json.data(), json.size());
        *count = text.str().size(), text.str().copy(static_cast<char *>(values), room);
        return CUDNN_STATUS_SUCCESS;
    }
    std::vector<void *> reals;
    auto part = [&](int64_t index) -> Descriptor & { return descriptor(static_cast<void **>(values)[index]); };
    while (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && int64_t(reals.size()) < room)
        reals.push_back(part(reals.size()).real);
    require_accepted(CUDNN(cudnnBackendGetAttribute)(it.real, name, type, room, count,
                                                     reals.empty() ? values : reals.data()));
    for (int64_t index = 0; index < std::min<int64_t>(reals.size(), *count); index++) {
        part(index).is_final = true;
        if (name != CUDNN_ATTR_ENGINEHEUR_RESULTS) continue;
        part(index).attributes[RANK] = {index};
        part(index).set_part(GRAPH, it.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
    LOCKED;
    REQUIRE(handle->gpu == &current_gpu(), "the handle is another GPU's");
    REQUIRE(descriptor(plan).is_final && descriptor(pack).is_final, "an unfinished descriptor is run");
    if (!descriptor(plan).has_run) require_no_capture("an engine's first run");
    descriptor(plan).has_run = true;
    launch(descriptor(plan), descriptor(pack), handle->stream);
    return CUDNN_STATUS_SUCCESS;
}
