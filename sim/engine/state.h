// The engine's state, and what its parts ask of each other. Nothing outside engine/ includes this.
#pragma once

#include "engine/engine.h"
#include "engine/events.h"
#include "engine/network.h"

// No run reaches this time, 31 years, and no sum of two times below it overflows.
#define HORIZON_NS INT64_C(1000000000000000000)

typedef struct DeviceRun DeviceRun;
typedef struct LaneRun LaneRun;
typedef struct Spell Spell;

// A copy, a collective or a barrier: the lanes that have arrived end it together.
typedef struct {
    LaneRun *members;
    int32_t arrived;
    int64_t started_ns, updated_ns;
    double remaining_bytes;
    bool flowing;
    Flow flow;
    Timer timer;
} Exchange;

typedef enum {
    STATE_READY,
    STATE_AWAITS_LANE,
    STATE_AWAITS_QUEUE,
    STATE_AWAITS_MEMORY,
    STATE_PAUSED,
    STATE_WORKING,
    STATE_IN_EXCHANGE,
    STATE_DONE,
} LaneState;

struct LaneRun {
    DeviceRun *device;
    int32_t index;
    LaneKind kind;
    LaneState state;
    // Where it is:
    int64_t serial; // calls finished since the run began
    int32_t round, call, done;
    const Body *body;
    int32_t microbatch;
    // Before the next task:
    int32_t waits_met;
    bool cleared; // only memory can still hold it up
    int64_t earliest_ns;
    int64_t *ends_ns; // of this call's tasks, if the program has lags
    // The task under way:
    const Task *task;
    bool recomputing;
    int64_t start_ns, updated_ns, scratch_bytes;
    double remaining_ns, rate;
    Part part; // PART_HOST when it adds nothing
    bool busy, queued;
    Timer timer;
    Exchange *copy;
    LaneRun *waiters, *next_waiter, *next_member, *next_ready;
};

typedef struct {
    int32_t lives;  // above 0 while the program needs it; above 1 while side lanes hold earlier microbatches' too
    int32_t locks;  // by the running task and by those on the recomputation stack
    int32_t value;  // what its memory holds
    int32_t wanted; // what the program last made of it
    bool resident;
    int64_t last_used_ns, cost_ns;
} TensorRun;

// A task that waits for its inputs to be recomputed. The lowest frame is the program's own task.
typedef struct {
    const Task *task;
    int32_t next_use;
    int32_t target; // the tensor that it is run again for
} Frame;

typedef struct {
    int64_t capacity_bytes, allocated_bytes, workspace_bytes, reported_bytes;
    int64_t bytes_by_kind[TENSOR_KIND_COUNT];
    TensorRun *tensors;
    uint64_t *in_memory; // a bit for each resident tensor that has bytes, to find candidates quickly
    IdMap releases;      // by tensor and call: how many of its several holders have let go
    VEC(Frame) frames;
    IntVec revived; // rebuilt after their last use
    int64_t counted_serial, recomputations_in_call;
    const char *asking_op;
    Shortage shortage;
} Memory;

struct DeviceRun {
    int32_t index;
    const Device *hardware;
    const Assignment *assignment;
    const Program *program;
    DeviceOutcome *outcome;
    LaneRun *lanes;
    Spell *spells;
    double slowdown;
    int32_t collectives_running, launches_queued;
    int64_t owed_ns;     // for decisions
    double host_owed_ns; // for launching recomputations
    Memory memory;
    // Accounting:
    int32_t lanes_in_part[PART_COUNT], busy_lanes;
    int64_t accounted_ns, step_parts_ns[PART_COUNT];
};

struct Engine {
    Arena *arena, *outcome_arena;
    const EngineSetup *setup;
    const Job *job;
    const MemoryPolicy *policy;
    Outcome *outcome;
    int64_t now_ns;
    EventQueue events;
    Network *network;
    DeviceRun *devices;
    Exchange *collectives, barrier;
    LaneRun *first_ready, *last_ready;
    VEC(Spell *) spells;
    Timer degradation_timer;
    int64_t disturbance_changes;
    bool step_is_open;
    int64_t step_start_ns;
};

#define OBSERVE(engine, callback, ...)                                                                                 \
    for (const Observer *observer = (engine)->setup->observers;                                                        \
         observer && observer < (engine)->setup->observers + (engine)->setup->observer_count; observer++)              \
        if (observer->callback)                                                                                        \
    observer->callback(observer->context, __VA_ARGS__)

static inline int64_t time_after(int64_t time_ns, double delay_ns) {
    return delay_ns < (double)(HORIZON_NS - time_ns) ? time_ns + (int64_t)(delay_ns + 0.5) : HORIZON_NS;
}

// The program's next task on the lane, which must not be done.
static inline const Task *lane_next_task(const LaneRun *lane) {
    return &lane->body->tasks[lane->index].items[lane->done];
}

// lanes.c: when tasks may start
void lanes_start(Engine *engine, DeviceRun *device);
void lane_wake(Engine *engine, LaneRun *lane);
void lanes_wake_all(Engine *engine, DeviceRun *device, LaneState state);
Status lanes_run_ready(Engine *engine, Error *error);
void lane_pause_until(Engine *engine, LaneRun *lane, int64_t time_ns);
void lane_pass_task(Engine *engine, LaneRun *lane);

// tasks.c: running them
Status task_start(Engine *engine, LaneRun *lane, const Task *task, Error *error);
Status task_finish(Engine *engine, LaneRun *lane, int64_t peers_ready_ns, Error *error);
void tasks_update_rates(Engine *engine, DeviceRun *device);

// exchanges.c
Status exchange_join(Engine *engine, LaneRun *lane, Error *error);
Status exchange_on_timer(Engine *engine, Exchange *exchange, Error *error);
void exchanges_share_links(Engine *engine);

// memory.c
Status memory_start(Engine *engine, DeviceRun *device, Error *error);
// Takes the memory of what the lane runs next: its task, or a recomputation for it. `*task` is NULL if it must wait.
Status memory_prepare(Engine *engine, LaneRun *lane, const Task **task, Error *error);
void memory_finish(Engine *engine, LaneRun *lane);
void memory_set_resident(Engine *engine, DeviceRun *device, int32_t tensor, bool resident);
void memory_report(Engine *engine, DeviceRun *device);
void memory_charge_decision(Engine *engine, DeviceRun *device);
Shortage memory_shortage(const DeviceRun *device, const char *op, int64_t asked_bytes);
Status memory_exhausted(Engine *engine, const DeviceRun *device, Error *error);

// recompute.c
Status recompute_choose(Engine *engine, LaneRun *lane, const Task **task, Error *error);
void recompute_start(Engine *engine, const LaneRun *lane);
// Whether running the top frame's task again gives this output its memory back; if not, the output is scratch.
bool recompute_revive(Engine *engine, LaneRun *lane, const Use *use);
void recompute_finish(Engine *engine, LaneRun *lane);
// Releases revived tensors that no waiting task needs.
void recompute_release_revived(Engine *engine, DeviceRun *device);

// accounting.c
void account_lane(Engine *engine, LaneRun *lane, Part part, bool busy);
void account_open_step(Engine *engine);
void account_close_step(Engine *engine);
void account_finish(Engine *engine);

// stragglers.c
void stragglers_start(Engine *engine);
void stragglers_on_step(Engine *engine);
void spell_update(Engine *engine, Spell *spell);
void degradations_update(Engine *engine);

// deadlock.c: why nothing can happen any more. STATUS_OK if every lane is done.
Status deadlock_explain(Engine *engine, Error *error);
