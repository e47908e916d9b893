// Stands in for the kernels of cuDNN's engines, with plain loops.
#include <array>
#include <numeric>

#include "descriptor.h"

namespace cudnn {
using Values = std::vector<float>;

struct Tensor {
    int64_t id;
    Float type;
    std::vector<int64_t> shape, strides;
    bool is_virtual;
    size_t alignment;

    explicit Tensor(const Descriptor &it)
        : id(it.one(CUDNN_ATTR_TENSOR_UNIQUE_ID)), shape(it.all(CUDNN_ATTR_TENSOR_DIMENSIONS)),
          strides(it.all(CUDNN_ATTR_TENSOR_STRIDES)), is_virtual(it.one(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
          alignment(it.one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)) {
        type = std::map<int, Float>{{CUDNN_DATA_HALF, Float::F16},
                                    {CUDNN_DATA_BFLOAT16, Float::BF16},
                                    {CUDNN_DATA_FLOAT, Float::F32}}
                   .at(it.one(CUDNN_ATTR_TENSOR_DATA_TYPE));
        REQUIRE(!is_virtual || type == Float::F32, "an intermediate value is rounded");
    }

    // An axis of length one takes any index.
    int64_t at(std::array<int64_t, 4> index) const {
        int64_t place = 0;
        for (int axis = 0; axis < 4; axis++) place += shape[axis] == 1 ? 0 : index[axis] * strides[axis];
        return place;
    }
    int64_t span() const { return at({shape[0] - 1, shape[1] - 1, shape[2] - 1, shape[3] - 1}) + 1; }
};

// The memory of a variant pack, each part of which must be used once.
struct Pack {
    std::map<int64_t, void *> unused;
    // A hollow GPU computes only the first element, which is all that the back end's trials read.
    bool is_hollow;

    Pack(const Descriptor &pack, size_t workspace_bytes, bool is_hollow) : is_hollow(is_hollow) {
        auto &ids = pack.all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS),
             &pointers = pack.all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
        for (size_t index = 0; index < ids.size(); index++)
            unused[ids[index]] = bits_as<void *>(pointers.at(index));
        void *workspace = pack.one<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
        require_allocated(workspace, workspace_bytes), memset(workspace, 0xff, is_hollow ? 0 : workspace_bytes);
    }

    size_t len(const Tensor &tensor) const { return is_hollow ? 1 : tensor.span(); }

    void *take(const Tensor &tensor) {
        REQUIRE(!tensor.is_virtual && unused.count(tensor.id), "tensor %ld has no memory", tensor.id);
        void *data = unused.extract(tensor.id).mapped();
        REQUIRE(size_t(data) % tensor.alignment == 0, "tensor %ld is not aligned", tensor.id);
        return require_allocated(data, tensor.span() * size_of(tensor.type)), data;
    }

    float number(const Descriptor &tensor) {
        REQUIRE(tensor.one(CUDNN_ATTR_TENSOR_IS_BY_VALUE) && Tensor(tensor).type == Float::F32 &&
                    unused.count(Tensor(tensor).id),
                "a number is not a float32 on the host");
        return *static_cast<float *>(unused.extract(Tensor(tensor).id).mapped());
    }

    Values load(const Tensor &tensor) {
        Values values(len(tensor));
        const void *data = take(tensor);
        for (size_t at = 0; at < values.size(); at++) values[at] = read(tensor.type, data, at);
        return values;
    }
};

Tensor channels_last(const Descriptor &descriptor) {
    Tensor it(descriptor);
    int64_t row = it.shape[3] * it.shape[1];
    REQUIRE(it.strides == std::vector({it.shape[2] * row, int64_t(1), row, it.shape[1]}),
            "a tensor is not packed channels-last");
    return it;
}

Values convolve(const Descriptor &conv, const Tensor &sums, Pack &pack) {
    const Descriptor &geometry = conv.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    REQUIRE(geometry.one(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT, "the sums are not float32");
    REQUIRE(geometry.one(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
            "the weights are flipped");
    REQUIRE(conv.one<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA) == 1 &&
                conv.one<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA) == 0,
            "the factors are not the float32 1 and 0");
    Tensor x = channels_last(conv.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
           w = channels_last(conv.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W));
    Values input = pack.load(x), weights = pack.load(w), values(pack.len(sums));
    // Engines are tried on zeros, and that would take most of the tests' time.
    if (pack.is_hollow || (input == Values(input.size()) && weights == Values(weights.size()))) return values;

    auto &strides = geometry.all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
         &dilations = geometry.all(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    auto &before = geometry.all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    int64_t members = w.shape[1], outputs = w.shape[0], groups = x.shape[1] / members;
    for (int64_t index = 0; index < sums.span(); index++)
        for (int64_t tap = 0; tap < w.shape[2] * w.shape[3]; tap++) {
            int64_t pixel = index / outputs, channel = index % outputs;
            int64_t row = pixel / sums.shape[3] % sums.shape[2] * strides[0] +
                          tap / w.shape[3] * dilations[0] - before[0];
            int64_t column = pixel % sums.shape[3] * strides[1] + tap % w.shape[3] * dilations[1] - before[1];
            if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) continue;
            const float *from =
                &input[x.at({index / sums.strides[0], channel / (outputs / groups) * members, row, column})];
            for (int64_t member = 0; member < members; member++)
                values[index] += from[member] * weights[channel * w.strides[0] + tap * members + member];
        }
    return values;
}

int64_t pointwise_mode(const Descriptor &operation) {
    const Descriptor &function = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    REQUIRE(function.one(CUDNN_ATTR_POINTWISE_MATH_PREC) == CUDNN_DATA_FLOAT,
            "an operation is not in float32");
    return function.one(CUDNN_ATTR_POINTWISE_MODE);
}

// cuDNN promises little about a ReLU. So its first choice clips infinity here, and on the reversed GPU all
// drop NaN unless their notes rule that out.
float relu(const Descriptor &plan, const Gpu &gpu, float value) {
    if (value != value) return gpu.is_reversed && !plan.is_noted(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) ? 0 : value;
    return plan.one(RANK) == 0 && value > 65504 ? 65504 : fmaxf(value, 0);
}

void run_convolution(const Descriptor &plan, const Gpu &gpu, Pack &pack) {
    const Descriptor &graph = plan.part(GRAPH), &conv = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    Tensor result = channels_last(conv.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y));
    Values values = convolve(conv, result, pack);
    for (size_t index = 1; index < graph.all(CUDNN_ATTR_OPERATIONGRAPH_OPS).size(); index++) {
        const Descriptor &operation = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS, index);
        REQUIRE(Tensor(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).id == result.id,
                "the operations are not a chain");
        result = channels_last(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
        if (pointwise_mode(operation) == CUDNN_POINTWISE_RELU_FWD) {
            for (float &value : values) value = relu(plan, gpu, value);
            continue;
        }
        REQUIRE(pointwise_mode(operation) == CUDNN_POINTWISE_ADD, "an unexpected operation");
        Values terms = pack.load(channels_last(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)));
        for (size_t at = 0; at < values.size(); at++) values[at] += terms[at % terms.size()];
    }
    void *output = pack.take(result);
    for (size_t at = 0; at < values.size(); at++) write(result.type, output, at, values[at]);
}

// What a subgraph does to a score, given its sequence, head, query and key.
using Masking = std::function<float(float, std::array<int64_t, 4>)>;

std::vector<Masking> masking(const Descriptor &attention, Pack &pack) {
    std::vector<Masking> steps;
    if (!attention.has(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH)) return steps;
    const Descriptor &graph = attention.part(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH);
    int64_t scores = attention.one(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID);
    for (size_t index = 0; index < graph.all(CUDNN_ATTR_OPERATIONGRAPH_OPS).size(); index++) {
        const Descriptor &it = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS, index);
        auto follow = [&](int input, int output) {
            REQUIRE(Tensor(it.part(input)).id == scores, "the operations are not a chain");
            scores = Tensor(it.part(output)).id;
        };
        if (it.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
            REQUIRE(pointwise_mode(it) == CUDNN_POINTWISE_ADD, "an unexpected operation");
            follow(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
            Tensor mask(it.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
            steps.push_back([mask, terms = pack.load(mask)](float score, auto at) { return score + terms[mask.at(at)]; });
            continue;
        }
        REQUIRE(it.one(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE) == CUDNN_POINTWISE_CMP_GE,
                "an unexpected band");
        follow(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC);
        float fill = pack.number(it.part(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC));
        steps.push_back([fill](float score, auto at) { return at[2] >= at[3] ? score : fill; });
    }
    REQUIRE(scores == attention.one(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID), "the chain ends elsewhere");
    return steps;
}

// As in flash attention, scores are turned into powers of two, which the lowest float32 does not survive.
// A query that sees no key gets zeros, and the weights are rounded for the second product. Heads of depth 64
// stand for an engine with no care for -∞: a query gets NaN if it sees none of the first 64 keys.
void run_attention(const Descriptor &attention, Pack &pack) {
    REQUIRE(!pack.is_hollow, "a hollow GPU has no attention");
    Tensor q(attention.part(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC)), k(attention.part(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC)),
        v(attention.part(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC)), o(attention.part(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC));
    Values query = pack.load(q), key = pack.load(k), value = pack.load(v), weights(k.shape[2]);
    float scale = pack.number(attention.part(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC));
    std::vector<Masking> steps = masking(attention, pack);
    void *output = pack.take(o);
    // Trials fill the key with ones, and read the last query of the first head.
    bool is_trial = key == Values(key.size(), 1);
    int64_t lines = (is_trial ? 1 : q.shape[0] * q.shape[1]) * q.shape[2];
    for (int64_t line = is_trial ? lines - 1 : 0; line < lines; line++) {
        int64_t row = line % q.shape[2], head = line / q.shape[2] % q.shape[1], sequence = line / q.shape[2] / q.shape[1];
        float greatest = -INFINITY, total = 0, rounded;
        for (int64_t token = 0; token < k.shape[2]; token++) {
            const float *left = &query[q.at({sequence, head, row, 0})],
                        *right = &key[k.at({sequence, head / (q.shape[1] / k.shape[1]), token, 0})];
            float score = scale * std::inner_product(left, left + q.shape[3], right, 0.f);
            for (Masking &step : steps) score = step(score, {sequence, head, row, token});
            greatest = fmaxf(greatest, weights[token] = score * float(M_LOG2E));
            if (q.shape[3] == 64 && token == 63 && greatest == -INFINITY) total = NAN;
        }
        for (float &weight : weights) {
            total += weight = exp2f(weight - (greatest == -INFINITY ? 0 : greatest));
            write(v.type, &rounded, 0, weight), weight = read(v.type, &rounded, 0);
        }
        Values sums(v.shape[3]);
        for (int64_t token = 0; token < k.shape[2]; token++) {
            const float *from = &value[v.at({sequence, head / (q.shape[1] / v.shape[1]), token, 0})];
            for (float &sum : sums) sum += weights[token] * *from++;
        }
        for (int64_t column = 0; column < v.shape[3]; column++)
            write(o.type, output, o.at({sequence, head, row, column}), total == 0 ? 0 : sums[column] / total);
    }
}

void launch(const Descriptor &plan, const Descriptor &pack, cudaStream_t stream) {
    const Descriptor &graph = plan.part(GRAPH), &first = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    bool is_attention = first.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR;
    int input = is_attention ? CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X;
    bool is_float32 = Tensor(first.part(input)).type == Float::F32;
    REQUIRE(!plan.is_noted(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
                !plan.is_noted(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
                !(is_float32 && plan.is_noted(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)),
            "this engine rounds what it must not");
    bool is_fused = graph.all(CUDNN_ATTR_OPERATIONGRAPH_OPS).size() > 1;
    counts[is_attention ? "attentions" : is_fused ? "fused convolutions" : "bare convolutions"]++;
    counts["fallback convolutions"] += plan.one(IS_FALLBACK);
    // Engines with a tail win when they are timed, unless they are fallbacks.
    queued_time += 1 + !is_fused + 4 * plan.one(IS_FALLBACK);
    enqueue(stream, [is_attention, plan = &plan, pack = &pack, gpu = &current_gpu()] {
        Pack memory(descriptor(pack), descriptor(plan).one(WORKSPACE_BYTES), gpu->is_hollow);
        if (is_attention) run_attention(plan->part(GRAPH).part(CUDNN_ATTR_OPERATIONGRAPH_OPS), memory);
        else run_convolution(*plan, *gpu, memory);
        REQUIRE(memory.unused.empty(), "the pack has a tensor that the graph lacks");
    });
}
} // namespace cudnn
