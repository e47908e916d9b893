// Stands in for the driver.
#include <cuda.h>

#include <sstream>

#include "device.h"

using Queue = std::vector<std::function<void()>>;

struct CUctx_st : Gpu {};
struct CUgraph_st : Queue {
    long time;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUevent_st {
    long time = -1;
};

struct CUstream_st {
    Queue pending;
    CUgraph graph = nullptr;
};

struct CUmod_st {
    Kernel *kernel;
    std::map<int *, int> settings;
    std::string name;
};

namespace driver {
CUctx_st gpus[] = {
    {{"Test GPU", 90, size_t(1) << 32, false}},         {{"Reversed Test GPU", 75, size_t(1) << 32, true}},
    {{"Old Test GPU", 50, size_t(1) << 32, false}},     {{"Small Test GPU", 90, 1000000, false}},
    {{"CUDA 12 Test GPU", 70, size_t(1) << 32, false}},
    {{"Hollow A100", 80, size_t(80) << 30, false, true}},
    {{"Hollow H100", 90, size_t(80) << 30, false, true}},
};
std::map<void *, CUstream_st> streams = {{CU_STREAM_LEGACY, {}}};
// The length of each piece of page-locked memory, by its start.
std::map<const char *, size_t, std::greater<>> pinned;
thread_local std::vector<CUcontext> contexts;
thread_local bool is_capturing, spoils_captures;
// While there are any, graphs are being timed and need not run.
thread_local int events;

CUstream_st &find(void *stream) {
    auto found = streams.find(stream ? stream : CU_STREAM_LEGACY);
    REQUIRE(found != streams.end(), "%p is not a stream", stream);
    return found->second;
}

void drain(CUstream_st &stream) {
    for (auto &work : stream.pending) work();
    stream.pending.clear();
}

// How much of a copy or a fill is carried out.
size_t touched(size_t bytes) { return current_gpu().is_hollow ? std::min<size_t>(bytes, 256) : bytes; }

void *data(CUdeviceptr address, size_t bytes) {
    require_allocated(reinterpret_cast<void *>(address), bytes);
    return reinterpret_cast<void *>(address);
}

// The real driver may wait for the stream before it copies any other memory.
void count_wait_unless_pinned(const void *host, size_t bytes) {
    auto start = static_cast<const char *>(host);
    auto piece = pinned.lower_bound(start);
    counts["waits"] += piece == pinned.end() || start + bytes > piece->first + piece->second;
}
} // namespace driver

Gpu &current_gpu() {
    REQUIRE(!driver::contexts.empty(), "no context is current");
    return *driver::contexts.back();
}

void enqueue(void *handle, std::function<void()> work) {
    current_gpu();
    CUstream_st &stream = driver::find(handle);
    REQUIRE(driver::is_capturing == bool(stream.graph), "during a capture, work went to another stream");
    counts["launches"] += !stream.graph;
    (stream.graph ? *stream.graph : stream.pending).push_back(work);
}

void require_stream(void *handle) { driver::find(handle); }

void require_no_capture(const char *what) {
    current_gpu();
    REQUIRE(!driver::is_capturing, "%s during a capture", what);
}

using namespace driver;

// The body of a function that does one thing.
#define SUCCEED(...) \
    LOCKED; \
    return (void)(__VA_ARGS__), CUDA_SUCCESS

extern "C" long test_device_count(const char *name) { return counts[name]; }
// As if another thread kept waiting for the whole GPU.
extern "C" void test_device_spoil_captures(bool spoils) { spoils_captures = spoils; }

extern "C" void test_device_before_compiling(void (*call)()) { before_compiling = call; }

// The real NVRTC and cuDNN take this library for the driver, without which parts of cuDNN do not load.
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuInit(unsigned flags) { return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
CUresult cuDriverGetVersion(int *version) { SUCCEED(*version = CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char **text) { SUCCEED(*text = "an error of the test device"); }
CUresult cuDeviceGetCount(int *count) { SUCCEED(*count = std::size(gpus)); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { SUCCEED(*device = ordinal); }
CUresult cuDeviceGetName(char *name, int len, CUdevice device) {
    SUCCEED(snprintf(name, len, "%s", gpus[device].name));
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { SUCCEED(*context = gpus + device); }
CUresult cuCtxPushCurrent(CUcontext context) { SUCCEED(contexts.push_back(context)); }
CUresult cuCtxPopCurrent(CUcontext *context) {
    SUCCEED(current_gpu(), *context = contexts.back(), contexts.pop_back());
}
CUresult cuMemGetInfo(size_t *free, size_t *total) {
    SUCCEED(*total = current_gpu().memory, *free = *total - current_gpu().used);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    LOCKED;
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        return *value = gpus[device].multiprocessors(), CUDA_SUCCESS;
    bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    REQUIRE(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, "attribute %d", attribute);
    *value = is_major ? gpus[device].capability / 10 : gpus[device].capability % 10;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    LOCKED;
    require_no_capture("an allocation");
    if (bytes > current_gpu().memory - current_gpu().used) return CUDA_ERROR_OUT_OF_MEMORY;
    current_gpu().used += bytes, counts["allocations"]++, counts["bytes"] += bytes;
    *address = reinterpret_cast<CUdeviceptr>(allocate(bytes));
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    LOCKED;
    require_no_capture("freeing memory");
    counts["waits"]++;
    for (auto &stream : streams) drain(stream.second);
    size_t bytes = release(data(address, 1));
    current_gpu().used -= bytes, counts["bytes"] -= bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
    LOCKED;
    require_no_capture("locking memory");
    REQUIRE(bytes > 0 && flags == 0, "%zu bytes with the flags %u", bytes, flags);
    counts["allocations"]++;
    pinned[static_cast<char *>(*start = malloc(bytes))] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *start) {
    LOCKED;
    require_no_capture("freeing memory");
    REQUIRE(pinned.erase(static_cast<char *>(start)), "%p is not page-locked memory", start);
    counts["waits"]++, free(start);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    LOCKED;
    require_no_capture("a copy from the host");
    count_wait_unless_pinned(from, bytes);
    find(stream).pending.push_back([=, len = touched(bytes)] { memcpy(data(to, bytes), from, len); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    LOCKED;
    require_no_capture("a copy to the host");
    count_wait_unless_pinned(to, bytes);
    // The source may be one of a test's own arrays.
    auto source = reinterpret_cast<const void *>(from);
    find(stream).pending.push_back([=] { check_bounds(source, bytes), memcpy(to, source, bytes); });
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
    LOCKED;
    require_no_capture("a fill");
    find(stream).pending.push_back([=, len = touched(bytes)] { memset(data(to, bytes), byte, len); });
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    LOCKED;
    static size_t last = 16;
    require_no_capture("making a stream");
    REQUIRE(flags == CU_STREAM_NON_BLOCKING,
            "any use of the default stream would break a capture on this one");
    streams[ *stream = reinterpret_cast<CUstream>(++last)];
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { SUCCEED(drain(find(stream)), streams.erase(stream)); }
CUresult cuStreamSynchronize(CUstream stream) { SUCCEED(require_no_capture("waiting"), counts["waits"]++, drain(find(stream))); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    SUCCEED(*status = find(stream).graph ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    LOCKED;
    require_no_capture("a capture");
    REQUIRE(stream > CU_STREAM_PER_THREAD && !find(stream).graph, "this stream cannot be captured");
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "other threads must stay free to allocate");
    find(stream).graph = new CUgraph_st{{}, queued_time}, is_capturing = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    LOCKED;
    REQUIRE(is_capturing && find(stream).graph, "no capture has begun");
    *graph = find(stream).graph, find(stream).graph = nullptr, is_capturing = false;
    (*graph)->time = queued_time - (*graph)->time;
    if (!spoils_captures) return CUDA_SUCCESS;
    delete *graph, *graph = nullptr;
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    LOCKED;
    *executable = new CUgraphExec_st{*graph};
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { SUCCEED(delete graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { SUCCEED(delete executable); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    LOCKED;
    counts["graphs"]++, queued_time += executable->time;
    if (events > 0) return CUDA_SUCCESS;
    enqueue(stream, [works = *executable] {
        for (auto &work : works) work();
    });
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    REQUIRE(flags == CU_EVENT_DEFAULT, "this event cannot time");
    SUCCEED(require_no_capture("making an event"), events++, *event = new CUevent_st);
}
CUresult cuEventDestroy(CUevent event) { SUCCEED(events--, delete event); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
    SUCCEED(find(stream).pending.push_back([event, time = queued_time] { event->time = time; }));
}

// The header of CUDA 13 names a second version, which older drivers lack.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    REQUIRE(start->time >= 0 && end->time >= 0, "an event has not happened yet");
    SUCCEED(*milliseconds = end->time - start->time);
}

// The image is what nvrtc.cpp makes: the file's name, the architecture, and each setting with its value.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    LOCKED;
    require_no_capture("loading a module");
    std::istringstream words(static_cast<const char *>(image));
    std::string name;
    int value;
    words >> name >> value;
    REQUIRE(kernels().count(name), "kernels.cpp lacks %s", name.c_str());
    REQUIRE(value == current_gpu().capability, "a kernel for sm_%d", value);
    Kernel &kernel = kernels()[name];
    *module = new CUmod_st{&kernel};
    while (words >> name >> value) (*module)->settings[kernel.settings.at(name)] = value;
    REQUIRE((*module)->settings.size() == kernel.settings.size(), "a setting has no value");
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    LOCKED;
    module->name = name;
    *function = reinterpret_cast<CUfunction>(module);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    LOCKED;
    auto module = reinterpret_cast<CUmodule>(function);
    REQUIRE(blocks > 0 && blocks < 1u << 31 && threads == 256, "%u blocks of %u threads", blocks, threads);
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && shared == 0 && !parameters, "an unexpected launch");
    REQUIRE(extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE &&
                extra[4] == CU_LAUNCH_PARAM_END,
            "malformed arguments");
    size_t size = *static_cast<size_t *>(extra[3]);
    REQUIRE(size == module->kernel->size && size <= 4096, "%zu bytes of arguments, not %zu", size,
            module->kernel->size);
    std::vector<char> args(static_cast<char *>(extra[1]), static_cast<char *>(extra[1]) + size);
    queued_time++, counts[module->name]++;
    if (current_gpu().is_hollow) blocks = 0;
    enqueue(stream, [=, is_reversed = current_gpu().is_reversed] {
        for (auto [variable, value] : module->settings) *variable = value;
        run_blocks(module->kernel->run, args.data(), blocks, is_reversed);
    });
    return CUDA_SUCCESS;
}
