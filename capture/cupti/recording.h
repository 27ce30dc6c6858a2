// All that libdryepoch_cupti.so exports.
#pragma once

#include <stdint.h>

#pragma GCC visibility push(default)

// The driver calls this inside cuInit if CUDA_INJECTION64_PATH names the library. It records until the process exits,
// into $DRYEPOCH_CAPTURE_DIR/<host>.<pid>.cupti.json. It never makes the program fail: an error goes into that file.
int InitializeInjection(void);
// NVTX calls this if NVTX_INJECTION64_PATH names the library.
int InitializeInjectionNvtx2(void *get_export_table);

// Makes InitializeInjection do nothing, for a program that starts and stops the recording itself.
void dryepoch_cupti_defer(void);
// These two return NULL, or a message that lasts until the next call. Synchronise the device before stopping.
const char *dryepoch_cupti_start(const char *path);
const char *dryepoch_cupti_stop(void);
// Gives this thread's CUDA calls an id, from push to pop.
void dryepoch_cupti_push(uint64_t id);
void dryepoch_cupti_pop(void);
// The records' clock, in nanoseconds: an event's time is baseTimeNanoseconds + 1000 ts.
uint64_t dryepoch_cupti_now(void);

#pragma GCC visibility pop
