// What every kernel uses. Nothing here needs a header of NVIDIA's, so NVRTC alone compiles it.
//
// A file has one kernel, which takes one `Args`. Its settings are constants that the launch code
// chooses, so each combination is compiled with only its own branches. They appear in plain
// conditions only, which lets the tests compile a file once and vary them.
#pragma once

#ifdef __CUDACC_RTC__
#define SETTING(name) constexpr int name = name##_VALUE
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK) NAME(const Args args)
#define INLINE __device__ __forceinline__

INLINE float from_f16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE unsigned short to_f16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

#define UNROLL _Pragma("unroll")
#define EACH_LANE(lane) UNROLL for (int lane = 0; lane < LANES; lane++)

constexpr unsigned BLOCK = 256, WARP = 32;
// The elements that a thread takes at once: 16 bytes of a half type.
constexpr int LANES = 8;

// In the order of `DType`.
enum Type { BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64 };

// What a run's kernels report to the host.
struct Alarms {
    // A bad input is an index out of range, or an integer divisor of zero.
    unsigned overflow, bad_input;
};

struct Lanes {
    float values[LANES];
    INLINE float &operator[](int lane) { return values[lane]; }
};

INLINE unsigned thread_index() { return blockIdx.x * BLOCK + threadIdx.x; }
INLINE float infinity() { return __uint_as_float(0x7f800000); }
INLINE bool is_nan(float x) { return x != x; }
INLINE bool is_infinite(float x) { return fabsf(x) == infinity(); }
INLINE bool overflows_f16(float x) { return fabsf(x) >= 65520.0f; }

// One in place of an infinity or of a mask, which is so low that it stands for one. A result that is in range
// when made of tamed inputs has not overflowed.
INLINE float tamed(int type, float x) {
    return x == infinity() || x <= (type == F16 ? -65504.0f : -1e30f) ? 1 : x;
}

// Unlike `fmaxf` and `fminf`, these let NaN through.
INLINE float greater(float a, float b) { return a < b || is_nan(b) ? b : a; }
INLINE float lesser(float a, float b) { return a > b || is_nan(b) ? b : a; }
INLINE float clamp(float x, float low, float high) { return lesser(greater(x, low), high); }

INLINE Lanes splat(float value) {
    Lanes lanes;
    EACH_LANE(lane) lanes[lane] = value;
    return lanes;
}

INLINE float widen(int type, unsigned short bits) {
    return type == F16 ? from_f16(bits) : __uint_as_float(unsigned(bits) << 16);
}

// Rounds to nearest, ties to even. A NaN's own bits are not used: NVRTC 13.0 takes the low half of those for zero
// where the GPU has set it, which would spill into the neighbouring element.
INLINE unsigned narrow(int type, float value) {
    if (type == F16) return to_f16(value);
    unsigned bits = __float_as_uint(value);
    return is_nan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE float largest_finite(int type) {
    return type == F16 ? 65504.0f : __uint_as_float(type == BF16 ? 0x7f7f0000 : 0x7f7fffff);
}

// The types of loads and stores are BOOL, F16, BF16 and F32. U8 and I32 can be loaded too.
INLINE float load(int type, const void *data, int at) {
    if (type == F32) return static_cast<const float *>(data)[at];
    if (type == I32) return static_cast<const int *>(data)[at];
    if (type == U8) return static_cast<const unsigned char *>(data)[at];
    if (type == BOOL) return static_cast<const unsigned char *>(data)[at] != 0;
    return widen(type, static_cast<const unsigned short *>(data)[at]);
}

INLINE void store(int type, void *data, int at, float value) {
    if (type == F32) static_cast<float *>(data)[at] = value;
    else if (type == BOOL) static_cast<unsigned char *>(data)[at] = value != 0;
    else static_cast<unsigned short *>(data)[at] = narrow(type, value);
}

// Reads floats that start on a multiple of 16 bytes.
INLINE Lanes load_vector(int type, const void *data, int at) {
    Lanes lanes;
    if (type == F32) {
        auto vectors = reinterpret_cast<const float4 *>(static_cast<const float *>(data) + at);
        float4 low = vectors[0], high = vectors[1];
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    uint4 vector = *reinterpret_cast<const uint4 *>(static_cast<const unsigned short *>(data) + at);
    unsigned pairs[] = {vector.x, vector.y, vector.z, vector.w};
    EACH_LANE(lane) lanes[lane] = widen(type, pairs[lane / 2] >> (lane % 2 * 16));
    return lanes;
}

INLINE void store_vector(int type, void *data, int at, Lanes lanes) {
    if (type == F32) {
        auto vectors = reinterpret_cast<float4 *>(static_cast<float *>(data) + at);
        vectors[0] = {lanes[0], lanes[1], lanes[2], lanes[3]};
        vectors[1] = {lanes[4], lanes[5], lanes[6], lanes[7]};
        return;
    }
    auto pair = [&](int first) { return narrow(type, lanes[first]) | narrow(type, lanes[first + 1]) << 16; };
    *reinterpret_cast<uint4 *>(static_cast<unsigned short *>(data) + at) = {pair(0), pair(2), pair(4),
                                                                            pair(6)};
}

// For kernels whose `width` is LANES where the data allows it, and otherwise 1.
#define EACH_OF(width, lane) \
    EACH_LANE(lane) \
        if (lane < width)

INLINE Lanes load(int width, int type, const void *data, int at) {
    return width == LANES ? load_vector(type, data, at) : splat(load(type, data, at));
}

INLINE void store(int width, int type, void *data, int at, Lanes lanes) {
    if (width == LANES) store_vector(type, data, at, lanes);
    else store(type, data, at, lanes[0]);
}

// Whether some value is about to become a float16 infinity.
INLINE bool overflows(int width, int type, Lanes lanes) {
    bool is_beyond = false;
    EACH_OF(width, lane) is_beyond |= overflows_f16(lanes[lane]);
    return type == F16 && is_beyond;
}

// Raises the alarm for that, if there is one.
INLINE void watch(int width, int type, Alarms *alarms, Lanes lanes) {
    if (overflows(width, type, lanes) && alarms) alarms->overflow = 1;
}

// Joins the values of a team, which is a block, a warp or part of one, and gives each thread the same result.
template <class T, class Join> INLINE T across(unsigned team, T value, Join join) {
    UNROLL for (int distance = WARP / 2; distance > 0; distance /= 2)
        if (distance < team) value = join(value, __shfl_xor_sync(0xffffffff, value, distance));
    if (team <= WARP) return value;
    __shared__ T of_warps[BLOCK / WARP];
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
    UNROLL for (unsigned warp = 1; warp < BLOCK / WARP; warp++)
        value = join(value, of_warps[warp]);
    // The next call writes there again.
    __syncthreads();
    return value;
}

template <class T> INLINE T sum_across(unsigned team, T value) {
    return across(team, value, [](T a, T b) { return a + b; });
}
