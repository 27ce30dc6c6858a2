#include "run/run.h"

#include "lower/lower.h"
#include "policy/policy.h"
#include "result/perfetto.h"

typedef struct {
    Arena *arena;
    Scenario *scenario;
    const RunOptions *options;
    Result *result;
    Policy *policy;
    EngineSetup setup;
} Running;

static Status load_policy(Running *running, Error *error) {
    const Scenario *scenario = running->scenario;
    const MemorySettings *memory = &scenario->memory;
    if (!scenario->request.has_memory_policy)
        return STATUS_OK;
    PolicyRequest request = {"memory",
                             memory->use,
                             &memory->use_place,
                             memory->settings,
                             &memory->place,
                             MEMORY_SETTING_KEYS,
                             running->options->policy_folder,
                             scenario->disturbances.seed};
    TRY(policy_load(running->arena, &request, &running->policy, error));
    VEC_PUSH(running->arena, running->scenario->inputs,
             path_beside(running->arena, memory->use_place.file, memory->use));
    MemoryPolicy *hooks = ARENA_NEW(running->arena, MemoryPolicy, 1);
    *hooks = policy_memory_hooks(running->policy);
    hooks->decision_cost_ns = memory->decision_cost_ns;
    running->setup.memory_policy = hooks;
    running->result->policy_name = memory->use;
    running->result->policy_source = policy_source(running->policy);
    return STATUS_OK;
}

static Status prepare_job(Running *running, Error *error) {
    Arena *arena = running->arena;
    Scenario *scenario = running->scenario;
    Result *result = running->result;
    const Place *root = &scenario->document->root;
    Plan *plan = ARENA_NEW(arena, Plan, 1);
    Job *job = ARENA_NEW(arena, Job, 1);
    TRY(plan_make(arena, &scenario->request, scenario->trace, &scenario->cluster, root, plan, &result->notes, error));
    TRY(disturbances_resolve(arena, &scenario->disturbances, &scenario->cluster, plan->devices, root, error));
    TRY(place_locate(root, lower(arena, scenario->trace, plan, &scenario->cluster, job, &result->notes, error), error));
    result->plan = plan;
    result->job = running->setup.job = job;
    result->knows_time = scenario->trace->ranks.items[0].mode != MODE_SHAPES;
    result->knows_memory = true;
    for (int32_t i = 0; i < scenario->trace->ranks.count; i++)
        result->knows_memory &= scenario->trace->ranks.items[i].memory != MEMORY_UNKNOWN;
    return STATUS_OK;
}

// A budget that is a share needs a first run with no limit, to find each device's peak.
static Status set_capacities(Running *running, Error *error) {
    const MemorySettings *memory = &running->scenario->memory;
    const Job *job = running->setup.job;
    if (!running->result->knows_memory)
        return STATUS_OK;
    Outcome unlimited = {0};
    if (memory->budget_share > 0)
        TRY(engine_run(running->arena, &(EngineSetup){job, .disturbances = running->setup.disturbances}, &unlimited,
                       error));
    int64_t *capacity_bytes = ARENA_NEW(running->arena, int64_t, job->devices.count);
    for (int32_t i = 0; i < job->devices.count; i++) {
        int64_t own_bytes = job->cluster->devices.items[i].gpu->memory_bytes;
        int64_t budget_bytes =
            unlimited.devices.items
                ? (int64_t)(memory->budget_share * (double)unlimited.devices.items[i].peak_bytes + 0.5)
                : memory->budget_bytes;
        bool budget_binds = memory->budget && (own_bytes == UNLIMITED_BYTES || budget_bytes < own_bytes);
        capacity_bytes[i] = budget_binds ? budget_bytes : own_bytes;
    }
    running->setup.capacity_bytes = capacity_bytes;
    return STATUS_OK;
}

// Before the run, so that a long one is not wasted on a path that cannot be written.
static Status check_outputs(const Running *running, Error *error) {
    const char *paths[] = {running->options->result_path, running->options->timeline_path};
    if (paths[0] && paths[1] && (text_equal(paths[0], paths[1]) || path_same_file(paths[0], paths[1])))
        return FAIL(error, STATUS_BAD_INPUT, "%s: is named for both the result and the timeline; give two files",
                    paths[0]);
    for (int32_t i = 0; i < LENGTH(paths); i++) {
        if (paths[i])
            TRY(output_check(running->arena, paths[i], running->scenario->inputs.items, running->scenario->inputs.count,
                             error));
    }
    return STATUS_OK;
}

static Status simulate(const Running *running, Error *error) {
    Result *result = running->result;
    result->status = engine_run(running->arena, &running->setup, &result->outcome, error);
    if (running->policy)
        result->policy_printed = policy_printed(running->policy);
    if (result->status == STATUS_DOES_NOT_FIT) {
        const char *remedies = result->outcome.shortage.at_start ? "or smaller weights, optimizer state or inputs"
                               : running->policy                 ? "or smaller microbatches"
                                                 : "or smaller microbatches, or a memory policy such as lru";
        result->message = text_format(running->arena, "%s; it needs more memory%s, %s", error->message,
                                      running->scenario->memory.budget ? " or budget" : "", remedies);
        return STATUS_OK;
    }
    // A policy's fault names its own file.
    bool is_scenario_fault = result->status == STATUS_BAD_INPUT || !running->policy;
    return is_scenario_fault ? place_locate(&running->scenario->document->root, result->status, error) : result->status;
}

Status run_scenario(Arena *arena, Scenario *scenario, const RunOptions *options, Result *result, Error *error) {
    *result = (Result){.message = "", .trace = scenario->trace, .seed = scenario->disturbances.seed};
    Observer observers[2];
    Running running = {arena, scenario, options, result,
                       .setup = {.disturbances = &scenario->disturbances, .observers = observers}};
    TRY(load_policy(&running, error));
    TRY(check_outputs(&running, error));
    TRY(prepare_job(&running, error));
    TRY(set_capacities(&running, error));
    Output *timeline = NULL;
    Perfetto *perfetto = NULL;
    if (options->timeline_path) {
        TRY(output_open(arena, options->timeline_path, &timeline, error));
        perfetto = perfetto_new(arena, result->job, timeline);
        observers[running.setup.observer_count++] = perfetto_observer(perfetto);
    }
    if (options->result_path) {
        Recorder *recorder = recorder_new(arena, result->job);
        observers[running.setup.observer_count++] = recorder_observer(recorder);
        result->recorder = recorder;
    }
    TRY(simulate(&running, error));
    caveats_add(arena, scenario, result);
    if (perfetto) {
        TRY(perfetto_finish(perfetto, &result->outcome, error));
        TRY(output_finish(timeline, error));
    }
    if (options->result_path) {
        Output *file = NULL;
        result->scenario =
            scenario_resolved(arena, scenario, result->plan, running.policy ? policy_parameters(running.policy) : NULL);
        TRY(output_open(arena, options->result_path, &file, error));
        TRY(result_file_write(arena, result, file, error));
        TRY(output_commit(file, error));
    }
    return timeline ? output_commit(timeline, error) : STATUS_OK;
}
