// Classifies a handwritten 1 in ONNX Runtime, with halfwise as the execution provider.
//
//     provider libhalfwise_onnxruntime.so examples/digits.onnx

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (status) {
        fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
        exit(1);
    }
}

static void add_halfwise(OrtEnv *env, OrtSessionOptions *options, const char *library) {
    const char *keys[] = {"precision", "threads"}, *values[] = {"f16", "2"};
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->RegisterExecutionProviderLibrary(env, "halfwise", library));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++) {
        if (strcmp(ort->EpDevice_EpName(devices[i]), "HalfwiseExecutionProvider") == 0) {
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, keys, values, 2));
        }
    }
    // Idle threads of ONNX Runtime's would otherwise take the cores from halfwise's.
    check(ort->AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0"));
}

static int classify(OrtSession *session, float pixels[64]) {
    const char *input_name = "image", *output_name = "logits";
    const int64_t shape[] = {1, 1, 8, 8};
    OrtMemoryInfo *memory;
    OrtValue *input, *output = NULL;
    float *logits;
    int best = 0;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    check(ort->CreateTensorWithDataAsOrtValue(
        memory, pixels, 64 * sizeof(float), shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->Run(session, NULL, &input_name, (const OrtValue *const *)&input, 1, &output_name, 1, &output));
    check(ort->GetTensorMutableData(output, (void **)&logits));
    for (int digit = 1; digit < 10; digit++) {
        best = logits[digit] > logits[best] ? digit : best;
    }
    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    ort->ReleaseMemoryInfo(memory);
    return best;
}

int main(int argc, char **argv) {
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    float pixels[64];
    if (argc != 3) {
        fprintf(stderr, "usage: %s LIBRARY MODEL\n", argv[0]);
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
    check(ort->CreateSessionOptions(&options));
    add_halfwise(env, options, argv[1]);
    // Here a node that halfwise did not take is an error. Leave this out to let ONNX Runtime run such nodes.
    check(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
    check(ort->CreateSession(env, argv[2], options, &session));

    for (int i = 0; i < 64; i++) {
        pixels[i] = i % 8 == 3 || i % 8 == 4 ? 255 : 0;
    }
    printf("%d\n", classify(session, pixels));

    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    check(ort->UnregisterExecutionProviderLibrary(env, "halfwise"));
    ort->ReleaseEnv(env);
    return 0;
}
