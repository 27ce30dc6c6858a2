// What would make a run's numbers mislead a reader who did not know it.
#include <math.h>

#include "lower/lower.h"
#include "run/run.h"

// The two views of an unchanged trace should agree this well.
#define VIEW_TOLERANCE 0.03

// The trace's mean step in this view on the hardware that it was recorded on, or NaN.
static double recorded_step_ns(Arena *arena, const Trace *trace, View view) {
    Arena *scratch = arena_child_new(arena);
    const Place place = place_root("");
    ClusterSpec spec = {0};
    VEC_PUSH(scratch, spec.nodes, (NodeSpec){.count = 1, .gpus = trace->ranks.count, .host_speed = 1});
    Request request = {.view = view};
    fields_set_defaults(&PARALLEL_SCHEMA, &request.parallel);
    Cluster cluster;
    Plan plan;
    Job job;
    Result result = {0};
    Error ignored;
    bool has_run = cluster_build(scratch, &spec, &place, &cluster, &ignored) == STATUS_OK &&
                   plan_make(scratch, &request, trace, &cluster, &place, &plan, &result.notes, &ignored) == STATUS_OK &&
                   lower(scratch, trace, &plan, &cluster, &job, &result.notes, &ignored) == STATUS_OK &&
                   engine_run(scratch, &(EngineSetup){.job = &job}, &result.outcome, &ignored) == STATUS_OK;
    double step_ns = has_run ? result_step_ns(&result) : NAN;
    arena_child_free(scratch);
    return step_ns;
}

static void compare_views(Arena *arena, const Trace *trace, TextVec *notes) {
    double difference = recorded_step_ns(arena, trace, VIEW_GRAPH) / recorded_step_ns(arena, trace, VIEW_TIMELINE) - 1;
    if (fabs(difference) > VIEW_TOLERANCE)
        notes_add(
            arena, notes,
            "Unchanged, this trace's graph takes %.1f%% %s than its timeline, so expect an error of that size. Compare "
            "runs of one view only.",
            100 * fabs(difference), difference > 0 ? "longer" : "less");
}

static void describe_memory(Arena *arena, const Scenario *scenario, const Result *result, TextVec *notes) {
    const Rank *rank = scenario->trace->ranks.items;
    bool has_own_limit = scenario->memory.budget != NULL;
    bool is_tight = false;
    for (int32_t i = 0; i < result->plan->devices; i++) {
        int64_t memory_bytes = scenario->cluster.devices.items[i].gpu->memory_bytes;
        has_own_limit |= memory_bytes != UNLIMITED_BYTES &&
                         memory_bytes != rank[i % scenario->trace->ranks.count].device_memory_bytes;
        is_tight |= memory_bytes != UNLIMITED_BYTES &&
                    (double)result->outcome.devices.items[i].peak_bytes > 0.9 * (double)memory_bytes;
    }
    if (!result->knows_memory && has_own_limit)
        notes_add(arena, notes, "The trace says nothing of memory, so whether the job fits was not checked.");
    if (rank->memory == MEMORY_ESTIMATED)
        notes_add(
            arena, notes,
            "The peak is a low estimate: tensors go at their last use, and libraries' workspace is missing. Record "
            "with profile_memory=True.");
    if (rank->memory == MEMORY_SINCE_START)
        notes_add(arena, notes,
                  "The peak may lack what was allocated before the profiler started, such as the weights.");
    if (rank->memory != MEMORY_GIVEN && result->knows_memory && result->status == STATUS_OK && is_tight)
        notes_add(
            arena, notes,
            "The peak counts allocated bytes only. A real GPU also needs room for its context and the allocator's "
            "fragmentation.");
}

void caveats_add(Arena *arena, const Scenario *scenario, Result *result) {
    const Trace *trace = scenario->trace;
    bool is_changed = scenario->cluster.has_peer_links;
    for (int32_t i = 0; i < result->plan->devices; i++)
        is_changed |= scenario->cluster.devices.items[i].gpu->speed != 1;
    TextVec notes = {0};
    if (trace->ranks.items[0].on_cpu && is_changed)
        notes_add(arena, &notes,
                  "These operator times were measured on a CPU. With this cluster's speeds and links they are no "
                  "prediction for a real GPU.");
    result->leading_notes = notes.count;
    if (result->plan->view == VIEW_GRAPH && trace->ranks.items[0].timeline.activities.count > 0)
        compare_views(arena, trace, &notes);
    for (int32_t i = 0; i < result->notes.count; i++)
        notes_add(arena, &notes, "%s", result->notes.items[i]);
    describe_memory(arena, scenario, result, &notes);
    for (int32_t i = 0; i < trace->remarks.count; i++)
        VEC_PUSH(arena, notes, names_text(trace->names, trace->remarks.items[i].text));
    result->notes = notes;
}
