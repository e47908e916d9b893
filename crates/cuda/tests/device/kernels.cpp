// Every kernel, compiled for the CPU.
#include "fibers.h"

#define INLINE inline
#define __shared__ static
#define SETTING(name) \
    int name; \
    Setting setting_##name(__FILE__, #name, &name)
#define KERNEL \
    void run(const Args &args); \
    Entry entry(__FILE__, [](const void *args) { run(*static_cast<const Args *>(args)); }, sizeof(Args)); \
    void run(const Args &args)

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

inline float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
inline unsigned __float_as_uint(float value) { return bits_as<unsigned>(value); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float normcdff(float x) { return erfc(-x * M_SQRT1_2) / 2; }

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
    return bits_as<T>(shuffle(bits_as<unsigned long long>(value), distance));
}

#include "../../kernels/activations.cuh"
#include "../../kernels/binary.cuh"
#include "../../kernels/epilogue.cuh"
#include "../../kernels/integers.cuh"
#include "../../kernels/operand.cuh"
#include "../../kernels/units.cuh"
#include "../../kernels/window.cuh"

namespace attention_cu {
#include "../../kernels/attention.cu"
}
namespace cast_cu {
#include "../../kernels/cast.cu"
}
namespace chain_cu {
#include "../../kernels/chain.cu"
}
namespace channels_cu {
#include "../../kernels/channels.cu"
}
namespace convolve_cu {
#include "../../kernels/convolve.cu"
}
namespace copy_cu {
#include "../../kernels/copy.cu"
}
namespace fold_cu {
#include "../../kernels/fold.cu"
}
namespace gather_cu {
#include "../../kernels/gather.cu"
}
namespace integers_cu {
#include "../../kernels/integers.cu"
}
namespace map_cu {
#include "../../kernels/map.cu"
}
namespace overlap_cu {
#include "../../kernels/overlap.cu"
}
namespace patches_cu {
#include "../../kernels/patches.cu"
}
namespace pool_cu {
#include "../../kernels/pool.cu"
}
namespace resample_cu {
#include "../../kernels/resample.cu"
}
namespace rotate_cu {
#include "../../kernels/rotate.cu"
}
namespace row_norm_cu {
#include "../../kernels/row_norm.cu"
}
namespace scan_cu {
#include "../../kernels/scan.cu"
}
namespace softmax_cu {
#include "../../kernels/softmax.cu"
}
namespace transpose_cu {
#include "../../kernels/transpose.cu"
}
