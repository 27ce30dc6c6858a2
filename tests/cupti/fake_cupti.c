// Stands in for libcuda and libcupti, so that a recording's life can be tested without a GPU. It knows kernels only.
#include <cupti_version.h>
#include <stdbool.h>

#include "cupti/records.h"

static struct {
    bool is_subscribed;
    uint8_t are_zeroed;
    uint64_t kinds;
    int clocks, silenced;
    size_t dropped, size, used;
    uint8_t *buffer;
    CUpti_BuffersCallbackRequestFunc lend;
    CUpti_BuffersCallbackCompleteFunc take;
    CUpti_TimestampCallbackFunc clock;
} fake; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

// The callers are in Python, and most arguments do not matter.
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

void fake_launch(int count) {
    for (int i = 0; i < count && fake.kinds >> CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL & 1; i++) {
        size_t most_records = 0;
        if (fake.used + sizeof(KernelRecord) > fake.size)
            cuptiActivityFlushAll(0);
        if (!fake.buffer)
            fake.lend(&fake.buffer, &fake.size, &most_records);
        uint64_t now_ns = fake.clock();
        *(KernelRecord *)(fake.buffer + fake.used) = (KernelRecord){
            .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = now_ns, .end = now_ns + 1, .name = "fake"};
        fake.used += sizeof(KernelRecord);
    }
}

void fake_drop(int count) {
    fake.dropped += (size_t)count;
}

int fake_is_free(void) {
    return !fake.is_subscribed && !fake.kinds && !fake.are_zeroed;
}

int fake_clocks(void) {
    return fake.clocks;
}

// A bit for each call.
int fake_silenced(void) {
    return fake.silenced;
}

int InitializeInjectionNvtx2(void *get_export_table) {
    return 1;
}

CUresult cuInit(unsigned flags) {
    return CUDA_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback, void *data) {
    bool was_subscribed = fake.is_subscribed;
    fake.is_subscribed = true;
    return was_subscribed ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    fake.is_subscribed = false;
    return CUPTI_SUCCESS;
}

// One optional kind is refused.
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
        return CUPTI_ERROR_NOT_COMPATIBLE;
    fake.kinds |= UINT64_C(1) << kind;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
    return cuptiActivityEnable(kind);
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    fake.kinds &= ~(UINT64_C(1) << kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc lend,
                                           CUpti_BuffersCallbackCompleteFunc take) {
    fake.lend = lend;
    fake.take = take;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    fake.clock = clock;
    fake.clocks++;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    if (fake.buffer && fake.take)
        fake.take(NULL, 0, fake.buffer, fake.size, fake.used);
    fake.buffer = NULL;
    fake.used = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t size, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(KernelRecord) : buffer;
    *record = (CUpti_Activity *)next;
    return next < buffer + size ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
    *dropped = fake.dropped;
    fake.dropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
    fake.are_zeroed = *(uint8_t *)value;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t call, const char **name) {
    static const char *const NAMES[] = {"", "cudaGetDevice_v3020", "cudaLaunchKernel_v7000", "__cudaGetKernel_v13000",
                                        "cudaStreamSynchronize_v3020"};
    *name = call < COUNT_OF(NAMES) ? NAMES[call] : NULL;
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId call, uint8_t enable) {
    fake.silenced |= !enable << call;
    return CUPTI_SUCCESS;
}

#define SUCCEEDS(name, ...)                                                                                            \
    CUptiResult cupti##name(__VA_ARGS__) {                                                                             \
        return CUPTI_SUCCESS;                                                                                          \
    }

SUCCEEDS(ActivityPopExternalCorrelationId, CUpti_ExternalCorrelationKind kind, uint64_t *id)
SUCCEEDS(ActivityPushExternalCorrelationId, CUpti_ExternalCorrelationKind kind, uint64_t id)
SUCCEEDS(EnableCallback, uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, uint32_t call)
SUCCEEDS(GetResultString, CUptiResult result, const char **text)
SUCCEEDS(GetVersion, uint32_t *version)
SUCCEEDS(SetThreadIdType, CUpti_ActivityThreadIdType type)
// NOLINTEND(misc-unused-parameters)
