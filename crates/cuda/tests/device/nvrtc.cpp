// Wraps NVRTC. The real one compiles each kernel once for each GPU, with the first settings that it is asked
// for, or with all of them if HALFWISE_TEST_EVERY_SETTING is set. The image only names the kernel and
// settings.
#include <nvrtc.h>

#include <set>

#include "device.h"

#define NVRTC(name) REAL("cu13/lib/libnvrtc.so.13", name)

struct _nvrtcProgram {
    nvrtcProgram real;
    std::string file, image;
};

nvrtcResult nvrtcVersion(int *major, int *minor) { return NVRTC(nvrtcVersion)(major, minor); }
nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return NVRTC(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int *all) { return NVRTC(nvrtcGetSupportedArchs)(all); }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram it, size_t *size) {
    return NVRTC(nvrtcGetProgramLogSize)(it->real, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram it, char *log) {
    return NVRTC(nvrtcGetProgramLog)(it->real, log);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram it, size_t *size) {
    return *size = it->image.size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram it, char *image) {
    return strcpy(image, it->image.c_str()), NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram it, size_t *size) { return nvrtcGetCUBINSize(it, size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram it, char *image) { return nvrtcGetCUBIN(it, image); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *it, const char *text, const char *file, int count,
                               const char *const *headers, const char *const *names) {
    *it = new _nvrtcProgram{nullptr, file};
    return NVRTC(nvrtcCreateProgram)(&(*it)->real, text, file, count, headers, names);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *it) {
    nvrtcResult result = NVRTC(nvrtcDestroyProgram)(&(*it)->real);
    delete *it;
    return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram it, int count, const char *const *options) {
    before_compiling();
    LOCKED;
    counts["compiled kernels"]++;
    static std::set<std::string> compiled;
    std::string settings;
    for (std::string option : std::vector(options, options + count)) {
        size_t value = option.find("_VALUE=");
        if (value != option.npos)
            settings += " " + option.substr(2, value - 2) + " " + option.substr(value + 7);
        if (option.find("--gpu-architecture=sm_") == 0) it->image = it->file + " " + option.substr(22);
    }
    bool is_first = !current_gpu().is_hollow && compiled.insert(it->image).second;
    it->image += settings;
    if (current_gpu().is_hollow || (!is_first && !getenv("HALFWISE_TEST_EVERY_SETTING"))) return NVRTC_SUCCESS;
    nvrtcResult result = NVRTC(nvrtcCompileProgram)(it->real, count, options);
    size_t size = 0;
    if (result == NVRTC_SUCCESS)
        REQUIRE(NVRTC(nvrtcGetCUBINSize)(it->real, &size) == 0 && size > 0, "no cubin");
    return result;
}
