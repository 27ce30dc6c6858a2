// libcupti, found at run time, so that one build serves CUDA 12 and 13 and shares the copy that PyTorch has loaded.
#pragma once

#include <cupti_version.h>

#include "cupti/records.h"

// Each is cupti<name>.
#define CUPTI_FUNCTIONS(X)                                                                                             \
    X(ActivityDisable)                                                                                                 \
    X(ActivityEnable)                                                                                                  \
    X(ActivityEnableAndDump)                                                                                           \
    X(ActivityFlushAll)                                                                                                \
    X(ActivityGetNextRecord)                                                                                           \
    X(ActivityGetNumDroppedRecords)                                                                                    \
    X(ActivityPopExternalCorrelationId)                                                                                \
    X(ActivityPushExternalCorrelationId)                                                                               \
    X(ActivityRegisterCallbacks)                                                                                       \
    X(ActivityRegisterTimestampCallback)                                                                               \
    X(ActivitySetAttribute)                                                                                            \
    X(EnableCallback)                                                                                                  \
    X(GetCallbackName)                                                                                                 \
    X(GetResultString)                                                                                                 \
    X(GetVersion)                                                                                                      \
    X(SetThreadIdType)                                                                                                 \
    X(Subscribe)                                                                                                       \
    X(Unsubscribe)

typedef CUptiResult CallSwitch(CUpti_CallbackId call, uint8_t enable);

typedef struct {
#define MEMBER(name) __typeof__(cupti##name) *name; // NOLINT(bugprone-macro-parentheses)
    CUPTI_FUNCTIONS(MEMBER)
#undef MEMBER
    // These may be NULL.
    CallSwitch *ActivityEnableRuntimeApi, *ActivityEnableDriverApi;
    int (*attach_nvtx)(void *get_export_table);
    char *(*demangle)(const char *name, char *buffer, size_t *length, int *status);
} Cupti;

// Functions that can fail return NULL or a message.
const char *binding_load(Cupti *cupti);
// Initialises the driver, so it must not be called from inside cuInit.
const char *binding_check_driver(void);
