// The discrete-event engine: runs a job's programs on host threads, streams, device memory and links. It knows neither
// Lua nor HDF5; it calls a policy and observers. It keeps no state outside its arena, so runs can nest.
#pragma once

#include "cluster/disturbances.h"
#include "lower/program.h"

typedef struct Engine Engine;

// ---- Deciding ----

typedef struct {
    const char *name;
    Phase phase;
    int32_t layer, microbatch;
    int64_t duration_ns; // as observed, with stragglers and jitter
} OperatorFacts;

// Any hook may be NULL. Hooks look and act through engine/memory_control.h; a failed status ends the run.
typedef struct {
    void *context;
    int64_t decision_cost_ns; // for each call of the last three hooks
    // Once for each device, at time 0, with its resident tensors in memory.
    Status (*on_start)(void *context, Engine *engine, int32_t device, Error *error);
    // The next task lacks `missing_bytes`, and there is a candidate. Called again for as long as it releases something.
    Status (*on_shortage)(void *context, Engine *engine, int32_t device, int64_t missing_bytes, Error *error);
    // After each of the program's operators, but not after a recomputation.
    Status (*after_operator)(void *context, Engine *engine, int32_t device, const OperatorFacts *op, Error *error);
    // Steps count from 0.
    Status (*on_step_end)(void *context, Engine *engine, int32_t device, int32_t step, Error *error);
} MemoryPolicy;

// ---- Watching ----

// A finished task. Those of one lane do not overlap.
typedef struct {
    int32_t device, lane, step, microbatch;
    const Task *task;
    int64_t start_ns, end_ns;
    int64_t peers_ready_ns; // a collective or barrier waited until then; otherwise start_ns
    bool recomputed;
} Span;

typedef enum { DECISION_DROP, DECISION_RECOMPUTE } DecisionKind;

typedef struct {
    int64_t time_ns;
    int32_t device, step;
    DecisionKind kind;
    const ProgramTensor *tensor;
    const char *op; // the operator that needed the room or the tensor
} Decision;

// Any callback may be NULL. Times never go back, except that an interval is reported when it ends. Strings and tasks
// last as long as the job.
typedef struct {
    void *context;
    void (*on_span)(void *context, const Span *span);
    // After each change; there may be several at one instant.
    void (*on_memory)(void *context, int32_t device, int64_t time_ns, int64_t allocated_bytes);
    // Each of the traffic's links carried `bytes` × its weight, at a steady rate, in this interval (which may be
    // empty).
    void (*on_traffic)(void *context, const Traffic *traffic, int64_t from_ns, int64_t until_ns, double bytes);
    void (*on_decision)(void *context, const Decision *decision);
    // The product of a device's stragglers has changed.
    void (*on_slowdown)(void *context, int32_t device, int64_t time_ns, double slowdown);
} Observer;

// ---- The answer ----

// At each instant of a step a device is in exactly one of these: the first that applies.
typedef enum {
    PART_COMPUTE,
    PART_MEMORY,        // recomputing, or waiting for room
    PART_COMMUNICATION, // a collective or a host copy is under way, and no computation hides it
    PART_PEERS,         // waiting for other devices, in a collective or at the step's end
    PART_HOST,          // idle until the host launches more
    PART_COUNT
} Part;

typedef struct {
    int64_t parts_ns[PART_COUNT]; // over all steps; they add up to the steps' time
    int64_t busy_ns;              // union of its streams' work, waiting inside collectives included
    int64_t peak_bytes;
    int64_t peak_by_kind[TENSOR_KIND_COUNT], peak_workspace_bytes; // what the peak was made of
    int64_t capacity_bytes;                                        // or UNLIMITED_BYTES
    int64_t drops, recomputations;
} DeviceOutcome;

typedef struct {
    int64_t start_ns, end_ns;
    int64_t parts_ns[PART_COUNT]; // mean over the devices; they add up to the step's time
} StepOutcome;

// Why the job does not fit.
typedef struct {
    int32_t device;
    const char *op;
    int64_t asked_bytes, free_bytes, capacity_bytes;
    bool at_start; // the resident tensors alone are too large
} Shortage;

typedef struct {
    int64_t end_ns;
    int64_t first_work_ns, last_work_ns; // on any device
    VEC(StepOutcome) steps;
    VEC(DeviceOutcome) devices;
    double work_by_origin_ns[ORIGIN_COUNT]; // the time of device tasks
    int64_t events, hook_calls;
    Shortage shortage; // when the status is STATUS_DOES_NOT_FIT
} Outcome;

typedef struct {
    const Job *job;
    const Disturbances *disturbances;  // NULL for none
    const int64_t *capacity_bytes;     // for each device, or UNLIMITED_BYTES; NULL means no limits
    const MemoryPolicy *memory_policy; // NULL for none
    const Observer *observers;
    int32_t observer_count;
} EngineSetup;

// `outcome` is filled in `arena`, also as far as the run got when the job does not fit.
Status engine_run(Arena *arena, const EngineSetup *setup, Outcome *outcome, Error *error);
