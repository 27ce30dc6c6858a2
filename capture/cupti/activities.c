#include "cupti/activities.h"

static const CUpti_ActivityKind RESOURCES[] = {CUPTI_ACTIVITY_KIND_DEVICE, CUPTI_ACTIVITY_KIND_CONTEXT};
static const CUpti_ActivityKind REQUIRED[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_RUNTIME};
static const CUpti_ActivityKind OPTIONAL[] = {
    CUPTI_ACTIVITY_KIND_DRIVER,     CUPTI_ACTIVITY_KIND_MEMCPY,  CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,     CUPTI_ACTIVITY_KIND_MEMORY2, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
    CUPTI_ACTIVITY_KIND_CUDA_EVENT, CUPTI_ACTIVITY_KIND_MARKER,  CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};

// The beginnings of calls that only ask or set something on the host. They outnumber launches several times.
static const char *const CHATTER[] = {"cudaGetDevice",
                                      "cudaSetDevice",
                                      "cudaGetLastError",
                                      "cudaPeekAtLastError",
                                      "cudaStreamIsCapturing",
                                      "cudaStreamGet",
                                      "cudaDeviceGet",
                                      "cudaDriverGetVersion",
                                      "cudaGetDriverEntryPoint",
                                      "cudaGetKernel",
                                      "cudaFuncGet",
                                      "cudaFuncSetAttribute",
                                      "cudaOccupancy",
                                      "cudaPointerGetAttributes",
                                      "cudaThreadExchangeStreamCaptureMode",
                                      "cuCtxGet",
                                      "cuDeviceGet",
                                      "cuDevicePrimaryCtxGetState",
                                      "cuFuncGet",
                                      "cuFuncSetAttribute",
                                      "cuGetProcAddress",
                                      "cuKernelGet",
                                      "cuKernelSetAttribute",
                                      "cuOccupancy",
                                      "cuPointerGetAttribute",
                                      "cuStreamGet",
                                      "cuStreamIsCapturing",
                                      "cuTensorMapEncode"};

static bool is_chatter(const char *name) {
    name += strspn(name, "_");
    for (size_t i = 0; i < COUNT_OF(CHATTER); i++) {
        if (strncmp(name, CHATTER[i], strlen(CHATTER[i])) == 0)
            return true;
    }
    return false;
}

// By name, because the libcupti in use may know calls that the headers did not.
static void silence_chatter(const Cupti *cupti, CUpti_CallbackDomain domain, CallSwitch *enable) {
    enum { MOST_CALLS = 2048 }; // CUDA 13.0 has about 850 in the driver, and 500 in the runtime
    for (CUpti_CallbackId call = 1; enable && call < MOST_CALLS; call++) {
        const char *name = NULL;
        if (cupti->GetCallbackName(domain, call, &name) == CUPTI_SUCCESS && name && is_chatter(name))
            enable(call, 0);
    }
}

CUptiResult activities_enable(const Cupti *cupti, bool is_late) {
    for (size_t i = 0; i < COUNT_OF(RESOURCES); i++)
        (is_late ? cupti->ActivityEnableAndDump : cupti->ActivityEnable)(RESOURCES[i]);
    for (size_t i = 0; i < COUNT_OF(REQUIRED); i++) {
        CUptiResult result = cupti->ActivityEnable(REQUIRED[i]);
        if (result != CUPTI_SUCCESS)
            return result;
    }
    for (size_t i = 0; i < COUNT_OF(OPTIONAL); i++)
        cupti->ActivityEnable(OPTIONAL[i]);
    silence_chatter(cupti, CUPTI_CB_DOMAIN_RUNTIME_API, cupti->ActivityEnableRuntimeApi);
    silence_chatter(cupti, CUPTI_CB_DOMAIN_DRIVER_API, cupti->ActivityEnableDriverApi);
    return CUPTI_SUCCESS;
}

static void disable_each(const Cupti *cupti, const CUpti_ActivityKind *kinds, size_t count) {
    for (size_t i = 0; i < count; i++)
        cupti->ActivityDisable(kinds[i]);
}

void activities_disable(const Cupti *cupti) {
    disable_each(cupti, OPTIONAL, COUNT_OF(OPTIONAL));
    disable_each(cupti, REQUIRED, COUNT_OF(REQUIRED));
    disable_each(cupti, RESOURCES, COUNT_OF(RESOURCES));
}
