// Stands in for the parts of cuBLASLt that need a GPU. The descriptors are the real library's own.
#include <cublasLt.h>

#include "device.h"

#define CUBLAS(name) REAL("cu13/lib/libcublasLt.so.13", name)
#define FORWARD(name, parameters, ...) \
    cublasStatus_t name parameters { \
        cublasStatus_t status = CUBLAS(name)(__VA_ARGS__); \
        REQUIRE(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt refuses " #name " with status %d", status); \
        return status; \
    }

using Operation = cublasLtMatmulDesc_t;
using Layout = cublasLtMatrixLayout_t;
using Preference = cublasLtMatmulPreference_t;

FORWARD(cublasLtMatmulDescCreate, (Operation * it, cublasComputeType_t sums, cudaDataType_t scale), it, sums,
        scale)
FORWARD(cublasLtMatmulDescSetAttribute,
        (Operation it, cublasLtMatmulDescAttributes_t name, const void *value, size_t size), it, name, value,
        size)
FORWARD(cublasLtMatmulDescDestroy, (Operation it), it)
FORWARD(cublasLtMatrixLayoutCreate,
        (Layout * it, cudaDataType type, uint64_t rows, uint64_t columns, int64_t pitch), it, type, rows,
        columns, pitch)
FORWARD(cublasLtMatrixLayoutSetAttribute,
        (Layout it, cublasLtMatrixLayoutAttribute_t name, const void *value, size_t size), it, name, value,
        size)
FORWARD(cublasLtMatrixLayoutDestroy, (Layout it), it)
FORWARD(cublasLtMatmulPreferenceCreate, (Preference * it), it)
FORWARD(cublasLtMatmulPreferenceSetAttribute,
        (Preference it, cublasLtMatmulPreferenceAttributes_t name, const void *value, size_t size), it, name,
        value, size)
FORWARD(cublasLtMatmulPreferenceDestroy, (Preference it), it)

const char *cublasLtGetStatusString(cublasStatus_t status) { return CUBLAS(cublasLtGetStatusString)(status); }

namespace cublas {
constexpr size_t WORKSPACE = 4096;

template <class T, class Get, class Descriptor, class Name>
T attribute(Get get, Descriptor descriptor, Name name) {
    T value;
    size_t written;
    REQUIRE(get(descriptor, name, &value, sizeof value, &written) == 0, "attribute %d cannot be read", name);
    return value;
}

#define OF_OPERATION(type, name) \
    attribute<type>(CUBLAS(cublasLtMatmulDescGetAttribute), operation, CUBLASLT_MATMUL_DESC_##name)
#define OF_LAYOUT(type, name) \
    attribute<type>(CUBLAS(cublasLtMatrixLayoutGetAttribute), layout, CUBLASLT_MATRIX_LAYOUT_##name)
#define OF_PREFERENCE(type, name) \
    attribute<type>(CUBLAS(cublasLtMatmulPreferenceGetAttribute), preference, CUBLASLT_MATMUL_PREF_##name)

// A batch of column-major matrices, after any transposition.
struct Matrices {
    Float type;
    size_t count, step, rows, columns, row_stride = 1, column_stride;

    explicit Matrices(Layout layout, int32_t transposition = CUBLAS_OP_N)
        : count(OF_LAYOUT(int32_t, BATCH_COUNT)), step(OF_LAYOUT(int64_t, STRIDED_BATCH_OFFSET)),
          rows(OF_LAYOUT(uint64_t, ROWS)), columns(OF_LAYOUT(uint64_t, COLS)),
          column_stride(OF_LAYOUT(int64_t, LD)) {
        type = std::map<int, Float>{{CUDA_R_16F, Float::F16},
                                    {CUDA_R_16BF, Float::BF16},
                                    {CUDA_R_32F, Float::F32}}
                   .at(OF_LAYOUT(uint32_t, TYPE));
        REQUIRE(rows > 0 && columns > 0 && column_stride >= rows, "a leading dimension of %zu for %zu rows",
                column_stride, rows);
        if (transposition == CUBLAS_OP_T) std::swap(rows, columns), std::swap(row_stride, column_stride);
    }

    size_t at(size_t matrix, size_t row, size_t column) const {
        return matrix * step + row * row_stride + column * column_stride;
    }

    void check(const void *data, size_t alignment) const {
        require_allocated(data, (at(count - 1, rows - 1, columns - 1) + 1) * size_of(type));
        REQUIRE((size_t(data) | step * size_of(type)) % alignment == 0,
                "a matrix is less aligned than was promised");
    }
};

struct Product {
    Matrices a, b, c, d;
    const void *bias = nullptr;

    Product(Operation operation, Layout a_layout, Layout b_layout, Layout c_layout, Layout d_layout)
        : a(a_layout, OF_OPERATION(int32_t, TRANSA)), b(b_layout, OF_OPERATION(int32_t, TRANSB)), c(c_layout),
          d(d_layout) {
        REQUIRE(OF_OPERATION(int32_t, COMPUTE_TYPE) == CUBLAS_COMPUTE_32F, "the sums are not float32");
        REQUIRE(OF_OPERATION(int32_t, SCALE_TYPE) == CUDA_R_32F, "float32 sums take float32 factors");
        REQUIRE(a.type == b.type && c.type == d.type && (d.type == a.type || d.type == Float::F32),
                "no product has these types");
        REQUIRE(a.type != Float::BF16 || current_gpu().capability >= 80,
                "bfloat16 needs compute capability 8.0");
        REQUIRE(a.columns == b.rows && a.rows == d.rows && b.columns == d.columns, "the sizes do not fit");
        REQUIRE(a.count == d.count && b.count == d.count && c.count == d.count, "the batches differ");
        uint32_t epilogue = OF_OPERATION(uint32_t, EPILOGUE);
        if (epilogue == CUBLASLT_EPILOGUE_DEFAULT) return;
        REQUIRE(epilogue == CUBLASLT_EPILOGUE_BIAS && OF_OPERATION(int32_t, BIAS_DATA_TYPE) == -1,
                "an unexpected epilogue");
        require_allocated(bias = OF_OPERATION(const void *, BIAS_POINTER), d.rows * size_of(d.type));
        REQUIRE(size_t(bias) % 16 == 0, "the bias is not aligned");
    }
};
} // namespace cublas

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    return *handle = reinterpret_cast<cublasLtHandle_t>(&current_gpu()), CUBLAS_STATUS_SUCCESS;
}

// The algorithm relies on all the alignment that it is promised. None has a bias for an odd number of rows.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, Operation operation, Layout a, Layout b,
                                              Layout c, Layout d, Preference preference, int,
                                              cublasLtMatmulHeuristicResult_t results[], int *found) {
    LOCKED;
    using namespace cublas;
    Product product(operation, a, b, c, d);
    if (product.bias && product.d.rows % 2) return CUBLAS_STATUS_NOT_SUPPORTED;
    REQUIRE(OF_PREFERENCE(uint32_t, REDUCTION_SCHEME_MASK) == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            "partial sums may be rounded");
    REQUIRE(OF_PREFERENCE(uint64_t, MAX_WORKSPACE_BYTES) >= WORKSPACE, "no workspace is allowed");
    results[0] = {
        {{OF_PREFERENCE(uint32_t, MIN_ALIGNMENT_A_BYTES), OF_PREFERENCE(uint32_t, MIN_ALIGNMENT_B_BYTES),
          OF_PREFERENCE(uint32_t, MIN_ALIGNMENT_C_BYTES), OF_PREFERENCE(uint32_t, MIN_ALIGNMENT_D_BYTES)}},
        WORKSPACE};
    return *found = 1, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, Operation operation, const void *alpha, const void *a,
                              Layout a_layout, const void *b, Layout b_layout, const void *beta,
                              const void *c, Layout c_layout, void *d, Layout d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t size,
                              cudaStream_t stream) {
    LOCKED;
    using namespace cublas;
    Product it(operation, a_layout, b_layout, c_layout, d_layout);
    REQUIRE(handle == static_cast<void *>(&current_gpu()), "the handle is another GPU's");
    REQUIRE(size >= WORKSPACE && size_t(workspace) % 256 == 0, "the workspace is too small or not aligned");
    REQUIRE(d != a && d != b, "the output is a factor");
    enqueue(stream, [=, alignments = *algorithm, alpha = *static_cast<const float *>(alpha),
                     beta = *static_cast<const float *>(beta)] {
        it.a.check(a, alignments.data[0]), it.b.check(b, alignments.data[1]);
        it.c.check(c, alignments.data[2]), it.d.check(d, alignments.data[3]);
        require_allocated(workspace, size), memset(workspace, 0xff, size);
        for (size_t index = 0; index < it.d.count * it.d.columns * it.d.rows; index++) {
            size_t row = index % it.d.rows, column = index / it.d.rows % it.d.columns,
                   matrix = index / it.d.rows / it.d.columns;
            float sum = 0;
            for (size_t step = 0; step < it.a.columns; step++)
                sum += read(it.a.type, a, it.a.at(matrix, row, step)) *
                       read(it.b.type, b, it.b.at(matrix, step, column));
            sum = alpha * sum + (beta == 0 ? 0 : beta * read(it.c.type, c, it.c.at(matrix, row, column)));
            write(it.d.type, d, it.d.at(matrix, row, column),
                  it.bias ? sum + read(it.d.type, it.bias, row) : sum);
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}
