// Turning one profile, and its execution trace if it has one, into a rank with both views. The stages run in the order
// in which they are declared here.
#pragma once

#include "import/execution.h"
#include "import/profile.h"

// An outermost operator, or a launch or sync that is in none.
typedef struct {
    int64_t start_ns, end_ns;
    int32_t thread;
    int32_t span;     // its own; for a bare call, the innermost around it, or NONE
    int32_t top_span; // the outermost backward node around it, or NONE
    int32_t first_call, call_count;
    Phase phase;
    bool is_bare, accumulates_gradient;
    Name module;
    int32_t step;      // NONE outside the steps
    int32_t op;        // its first in the graph, or NONE
    int32_t gloo_work; // that it started, or NONE
    int32_t node;      // in the execution trace, or NONE
} Operator;

typedef VEC(int64_t) TimeVec;

// A tensor over the whole recording, which may span steps.
typedef struct {
    int64_t bytes;
    TensorKind kind;
    int32_t creator;             // an op; NONE if it was there before
    int32_t first_use, last_use; // or NONE
    int32_t freed_by;            // NONE if it was not seen to be
    int32_t only_step;           // for one with no creator that is known in one step alone; otherwise NONE
    bool is_result;              // listed among its creator's outputs
    bool has_block;              // the allocator's events confirm it
} Life;

typedef struct {
    Arena *arena, *scratch;
    Profile *profile;
    Execution *execution; // or NULL
    const Rank *captured; // the graph whose operators the profile times, or NULL
    Trace *trace;
    Rank *rank;
    IntVec kept_names; // the trace's name for each that was read, or NONE
    int64_t origin_ns;
    int32_t main_thread;
    bool has_gloo, is_compiled;
    VEC(Operator) operators; // in order of start
    TimeVec boundaries_ns;
    VEC(Life) lives;
    VEC(Access) life_accesses; // their targets are lives
    int64_t *step_start_bytes; // the allocator's total as each step begins; NULL with no allocator events
} Conversion;

// conversion.c: adds the rank to the trace, unchecked.
Status profile_convert(Arena *arena, Profile *profile, Execution *execution, int32_t batch, Trace *trace, Error *error);
// The same for a profile whose operators are those of a captured rank, which has tensors and no times.
Status profile_time_capture(Arena *arena, Profile *profile, const Rank *captured, Trace *trace, Error *error);

// launches.c: sorts the events, and gives device work its call.
void launches_link(Conversion *conversion);
// clock_skew.c
void clock_skew_correct(Conversion *conversion);
// checkpoints.c
void checkpoints_hide_inputs(Conversion *conversion);
// operators.c
void operators_find(Conversion *conversion);
// steps.c: also settles the phases, which depend on the steps.
void steps_find(Conversion *conversion);
// gloo.c: a CPU profile's collectives.
void gloo_adopt(Conversion *conversion);
// captured.c: gives each operator what the captured graph says of it.
Status captured_label(Conversion *conversion, Error *error);
// transfers.c
Transfer transfer_describe(const Conversion *conversion, const DeviceWork *work);
// graph_ops.c: without times or tensors.
void graph_ops_add(Conversion *conversion);
// timeline.c
void timeline_build(Conversion *conversion);
// op_times.c: device times, host times and waits between streams.
void op_times_derive(Conversion *conversion);
// captured.c: the captured graph's tensors and descriptions, in place of the stages below.
void captured_join(Conversion *conversion);
// join.c
Status execution_join(Conversion *conversion, Error *error);
// dataflow.c: lives and their accesses, from the execution trace.
void dataflow_follow(Conversion *conversion);
// blocks.c: true sizes, releases and workspace, from the allocator's events.
void blocks_account(Conversion *conversion);
// gradients.c
void gradients_find(Conversion *conversion);
// labels.c
void labels_name_kinds(Conversion *conversion);
void labels_number_layers(Conversion *conversion);
int32_t labels_guess_batch(Conversion *conversion);
// tensors.c: each step's tensors, from the lives.
void tensors_emit(Conversion *conversion);

static inline const char *conversion_text(const Conversion *conversion, Name name) {
    return profile_text(conversion->profile, name);
}

// The trace's name for one of the profile's.
static inline Name conversion_keep(const Conversion *conversion, Name name) {
    if (name >= conversion->kept_names.count)
        return names_intern(conversion->trace->names, conversion_text(conversion, name));
    Name *kept = &conversion->kept_names.items[name];
    return *kept = *kept != NONE ? *kept : names_intern(conversion->trace->names, conversion_text(conversion, name));
}

// Compiled code allocates unseen, so a storage id there may still stand for an earlier tensor.
static inline bool conversion_follows_gradients(const Conversion *conversion) {
    return !conversion->is_compiled;
}

static inline int32_t conversion_add_life(Conversion *conversion, int64_t bytes, TensorKind kind, int32_t creator) {
    VEC_PUSH(conversion->scratch, conversion->lives,
             (Life){bytes, kind, creator, NONE, NONE, NONE, NONE, false, false});
    return conversion->lives.count - 1;
}

static inline void conversion_add_access(Conversion *conversion, int32_t op, AccessMode mode, int32_t life) {
    Life *accessed = &conversion->lives.items[life];
    accessed->first_use = accessed->first_use == NONE ? op : accessed->first_use;
    accessed->last_use = MAX(accessed->last_use, op);
    VEC_PUSH(conversion->scratch, conversion->life_accesses, (Access){op, mode, life});
}
