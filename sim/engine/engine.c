// Setting up a run, and its loop. At one instant, completions and releases come first, then tasks start, and then the
// links are solved once before time moves on.
#include "engine/state.h"

// Disturbances may change this often before the run does anything, and so many times more for each task that ends.
enum { FREE_CHANGES = 5000000, CHANGES_PER_TASK = 100 };

static Status set_up(Engine *engine, Error *error) {
    const Job *job = engine->job;
    Outcome *outcome = engine->outcome;
    *outcome = (Outcome){.first_work_ns = HORIZON_NS};
    outcome->devices.items = ARENA_NEW(engine->outcome_arena, DeviceOutcome, job->devices.count);
    outcome->devices.count = outcome->devices.capacity = job->devices.count;
    engine->events.arena = engine->arena;
    engine->network = network_new(engine->arena, job->cluster);
    engine->collectives = ARENA_NEW(engine->arena, Exchange, job->collectives.count);
    engine->devices = ARENA_NEW(engine->arena, DeviceRun, job->devices.count);
    for (int32_t i = 0; i < job->devices.count; i++) {
        const Program *program = job->devices.items[i].program;
        int64_t capacity_bytes = engine->setup->capacity_bytes ? engine->setup->capacity_bytes[i] : UNLIMITED_BYTES;
        outcome->devices.items[i].capacity_bytes = capacity_bytes;
        engine->devices[i] = (DeviceRun){.index = i,
                                         .hardware = &job->cluster->devices.items[i],
                                         .assignment = &job->devices.items[i],
                                         .program = program,
                                         .outcome = &outcome->devices.items[i],
                                         .lanes = ARENA_NEW(engine->arena, LaneRun, program->lanes.count),
                                         .slowdown = 1,
                                         .memory = {.capacity_bytes = capacity_bytes, .asking_op = ""}};
    }
    stragglers_start(engine);
    for (int32_t i = 0; i < job->devices.count; i++) {
        lanes_start(engine, &engine->devices[i]);
        TRY(residents_start(engine, &engine->devices[i], error));
    }
    return STATUS_OK;
}

static Status fire(Engine *engine, Timer *timer, Error *error) {
    switch (timer->kind) {
    case TIMER_WORK:
        return task_finish(engine, timer->owner, ((const LaneRun *)timer->owner)->start_ns, error);
    case TIMER_EXCHANGE:
        return exchange_on_timer(engine, timer->owner, error);
    case TIMER_PAUSE:
        lane_wake(engine, timer->owner);
        return STATUS_OK;
    case TIMER_SPELL:
        spell_update(engine, timer->owner);
        break;
    case TIMER_DEGRADATION:
        degradations_update(engine);
        break;
    }
    if (++engine->disturbance_changes > FREE_CHANGES + CHANGES_PER_TASK * engine->outcome->events)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the stragglers change far more often than operators end; lengthen \"every\", \"interval\" or "
                    "\"duration\"");
    return STATUS_OK;
}

static bool has_due_timer(const Engine *engine) {
    return engine->events.heap.count > 0 && engine->events.heap.items[0].time_ns <= engine->now_ns;
}

static Status run_events(Engine *engine, Error *error) {
    for (;;) {
        for (Timer *timer = NULL; (timer = events_take_due(&engine->events, engine->now_ns));)
            TRY(fire(engine, timer, error));
        TRY(lanes_run_ready(engine, error));
        // A policy's last copies may still be under way.
        if (engine->lanes_left == 0)
            return STATUS_OK;
        if (has_due_timer(engine))
            continue;
        exchanges_share_links(engine);
        if (!events_has_activity(&engine->events))
            return deadlock_explain(engine, error);
        engine->now_ns = engine->events.heap.items[0].time_ns;
        if (engine->setup->deadline_ns > 0 && engine->now_ns > engine->setup->deadline_ns)
            return shortage_report(engine, engine->devices, SHORTAGE_DEADLINE, error);
        if (engine->now_ns >= HORIZON_NS)
            return FAIL(error, STATUS_BAD_INPUT,
                        "the run would last over 30 years; check the units of times, speeds and bandwidths");
    }
}

Status engine_run(Arena *arena, const EngineSetup *setup, Outcome *outcome, Error *error) {
    Engine engine = {.arena = arena_child_new(arena),
                     .outcome_arena = arena,
                     .setup = setup,
                     .job = setup->job,
                     .policy = setup->memory_policy,
                     .outcome = outcome};
    Status status = set_up(&engine, error);
    if (status == STATUS_OK)
        status = run_events(&engine, error);
    account_finish(&engine);
    arena_child_free(engine.arena);
    return status;
}
