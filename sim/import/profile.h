// A PyTorch profiler (Kineto) file, reduced to the events that matter, in the words of any version or vendor.
#pragma once

#include "base/json.h"
#include "trace/trace.h"

// An operator, or anything else that encloses work on a host thread.
typedef struct {
    int64_t start_ns, end_ns;
    int32_t thread;
    int32_t order; // in the file
    Name name, shapes, dtype;
    int32_t record_id, sequence; // PyTorch's record function id and autograd sequence number, or NONE
    int32_t external_id;         // or NONE
    int32_t transfer;            // a row of transfers, or NONE
    int32_t parent;              // set by operators_find
    bool is_annotation;          // named by record_function, so the name may be anything
} HostSpan;

// A call of the GPU's runtime or driver.
typedef struct {
    int64_t start_ns, end_ns, correlation;
    int32_t thread;
    Name name;
    int32_t external_id;
    ActivityKind kind; // ACTIVITY_WORK for one that does not matter
    // Set later:
    int32_t first_work, span, op, activity;
    bool is_guessed;
} HostCall;

typedef struct {
    int64_t start_ns, end_ns, correlation;
    int32_t stream;
    int32_t order;
    Name name;
    ActivityKind kind;
    int32_t transfer;
    // Set later:
    int32_t call, next_of_call, op;
} DeviceWork;

// What a wait or a sync acted on, where the profiler says.
typedef struct {
    int64_t correlation, record_correlation;
    int32_t stream, record_stream;
} SyncTarget;

typedef struct {
    int64_t time_ns, address, bytes; // a free has negative bytes
    int64_t total_bytes;             // afterwards, or UNKNOWN_BYTES
    int32_t device;                  // NONE for the host
    int32_t order;
} MemoryEvent;

typedef struct {
    Name name;
    int64_t memory_bytes;
    int64_t id;
} GpuProperties;

typedef struct {
    Arena *arena;
    const char *path;
    Names *names;
    int64_t pid;
    int32_t rank, world_size;
    int64_t gpu; // the first that did work
    bool has_several_gpus;
    int32_t untimed_works;   // left out, because the profiler lost their times
    int64_t dropped_records; // by the capture library
    Name failure;            // why that could not record, or 0
    VEC(GpuProperties) gpus;
    VEC(Name) threads, streams;
    VEC(HostSpan) spans;
    VEC(HostCall) calls;
    VEC(DeviceWork) works;
    VEC(SyncTarget) sync_targets;
    VEC(MemoryEvent) memory_events;
    VEC(Transfer) transfers;
} Profile;

Status profile_read(Arena *arena, const char *path, Profile *profile, Error *error);

static inline const char *profile_text(const Profile *profile, Name name) {
    return names_text(profile->names, name);
}
