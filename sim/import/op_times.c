// Each operator's device time, host time and waits, taken from the timeline's causes so that the two views agree.
// Host times are differences on the host's work clock, which stands still while the host waits.
#include "import/conversion.h"
#include "trace/causes.h"
#include "trace/facts.h"

#define NO_POINT INT64_MIN

typedef struct {
    Conversion *conversion;
    Op *ops;
    const Activity *activities;
    Causes causes;
    const int64_t *overlap_ns;
    int64_t clock_ns;
    int64_t *clock_at_end_ns; // of each host node, or NO_POINT on a thread that runs beside the others
    bool *is_in_turn;         // of each track
    // Of each operator: the work clock when the host lets it start, and whether it is a sync that waits for something.
    int64_t *point_ns;
    bool *waits;
    int32_t boundaries;
    int32_t latest_main_op; // with work on the main stream
    int32_t *closing_op;    // of each step
    int64_t first_boundary_ns, unrecorded_ns;
} Timing;

static const Activity *activity_of(const Timing *timing, int32_t node) {
    return &timing->activities[timing->causes.nodes.items[node].activity];
}

static const Cause *cause_of(const Timing *timing, const Node *node, int32_t index) {
    return &timing->causes.causes.items[node->first_cause + index];
}

// Returns whether the node waits for device work that the graph has, or that comes before the step.
static bool add_waits(const Timing *timing, const Node *node, int32_t index) {
    const Op *op = &timing->ops[index];
    bool waits = false;
    for (int32_t i = 0; i < node->cause_count; i++) {
        const Activity *cause = activity_of(timing, cause_of(timing, node, i)->node);
        if (!activity_on_device(cause->kind))
            continue;
        bool is_in_step = cause->op != NONE && cause->op < index && timing->ops[cause->op].step == op->step;
        if (is_in_step && (op->kind == OP_SYNC || timing->ops[cause->op].stream != op->stream))
            VEC_PUSH(timing->conversion->arena, timing->conversion->rank->graph.accesses,
                     (Access){index, ACCESS_AFTER, cause->op});
        // A sync that names nothing waits for everything, which is right if it waits for the end of the step before.
        waits |= is_in_step || cause->op >= timing->latest_main_op;
    }
    return waits;
}

// An operator runs as one task. It must end when its kernels would, so it starts when the launch that holds it up most
// says, less the kernels before that one.
static void add_device_node(Timing *timing, const Node *node, const Activity *activity) {
    Op *op = &timing->ops[activity->op];
    int64_t *point_ns = &timing->point_ns[activity->op];
    op->gap_ns += node->position > 0 ? node->gap_ns : 0;
    for (int32_t i = 0; i < node->cause_count; i++) {
        const Cause *cause = cause_of(timing, node, i);
        if (!activity_on_device(activity_of(timing, cause->node)->kind) &&
            timing->clock_at_end_ns[cause->node] != NO_POINT)
            *point_ns = MAX(*point_ns, timing->clock_at_end_ns[cause->node] + cause->lag_ns - op->time_ns - op->gap_ns);
    }
    op->time_ns += node->end_ns - node->start_ns;
    timing->unrecorded_ns += node->is_unrecorded ? node->end_ns - node->start_ns : 0;
    op->overlap_ns += op->kind == OP_COMPUTE && !node->is_unrecorded
                          ? MIN(timing->overlap_ns[node->activity], node->end_ns - node->start_ns)
                          : 0;
    add_waits(timing, node, activity->op);
    timing->latest_main_op = op->stream == 0 ? activity->op : timing->latest_main_op;
}

static int64_t host_pause_ns(Timing *timing, const Node *node) {
    int64_t pause_ns = node->position > 0 ? node->gap_ns : 0;
    for (int32_t i = 0; i < node->cause_count; i++) {
        const Cause *cause = cause_of(timing, node, i);
        bool is_handover = !activity_on_device(activity_of(timing, cause->node)->kind);
        timing->is_in_turn[node->track] |= is_handover;
        if (is_handover || timing->conversion->rank->on_cpu)
            pause_ns = MAX(pause_ns, cause->lag_ns);
    }
    return pause_ns;
}

static void add_host_node(Timing *timing, int32_t index, const Activity *activity) {
    const Node *node = &timing->causes.nodes.items[index];
    bool on_cpu = timing->conversion->rank->on_cpu;
    timing->is_in_turn[node->track] |= activity->kind == ACTIVITY_STEP;
    int64_t pause_ns = host_pause_ns(timing, node);
    bool counts = timing->is_in_turn[node->track];
    timing->clock_ns += counts ? pause_ns : 0;
    int32_t op = activity->op;
    if (activity->kind == ACTIVITY_STEP && timing->boundaries++ == 0)
        timing->first_boundary_ns = timing->clock_ns;
    else if (activity->kind == ACTIVITY_STEP)
        op = timing->closing_op[timing->boundaries - 2];
    bool is_sync = op != NONE && timing->ops[op].kind == OP_SYNC;
    if (counts && op != NONE && (is_sync || activity->kind == ACTIVITY_WORK || activity->kind == ACTIVITY_STEP))
        timing->point_ns[op] = timing->clock_ns;
    if (op != NONE && (is_sync || on_cpu))
        timing->waits[op] |= add_waits(timing, node, op);
    if (op != NONE && on_cpu) {
        timing->ops[op].time_ns = node->end_ns - node->start_ns;
        timing->ops[op].overlap_ns = MIN(timing->overlap_ns[node->activity], timing->ops[op].time_ns);
        timing->ops[op].gap_ns = counts ? pause_ns : 0;
    }
    timing->clock_ns += counts ? node->end_ns - node->start_ns : 0;
    timing->clock_at_end_ns[index] = counts ? timing->clock_ns : NO_POINT;
}

static void set_host_times(const Timing *timing) {
    int64_t reached_ns = timing->first_boundary_ns;
    for (int32_t i = 0; i < timing->conversion->rank->graph.ops.count; i++) {
        Op *op = &timing->ops[i];
        if (op->kind == OP_SYNC && !timing->waits[i])
            op->kind = OP_COMPUTE;
        if (timing->point_ns[i] == NO_POINT)
            continue;
        int64_t point_ns = timing->point_ns[i] + op->gap_ns;
        op->host_ns = MAX(0, point_ns - reached_ns);
        // After a wait, the next launch pays its lag anew.
        reached_ns = op->kind == OP_SYNC ? point_ns : MAX(reached_ns, point_ns);
    }
}

void op_times_derive(Conversion *conversion) {
    const Rank *rank = conversion->rank;
    Arena *scratch = arena_child_new(conversion->scratch);
    Timing timing = {conversion,
                     rank->graph.ops.items,
                     rank->timeline.activities.items,
                     causes_find(scratch, rank),
                     timeline_overlaps(scratch, &rank->timeline),
                     .is_in_turn = ARENA_NEW(scratch, bool, rank->timeline.tracks.count),
                     .point_ns = ARENA_NEW(scratch, int64_t, rank->graph.ops.count),
                     .waits = ARENA_NEW(scratch, bool, rank->graph.ops.count),
                     .latest_main_op = NONE,
                     .closing_op = indices_new(scratch, conversion->boundaries_ns.count)};
    timing.clock_at_end_ns = ARENA_NEW(scratch, int64_t, timing.causes.nodes.count);
    for (int32_t i = 0; i < rank->graph.ops.count; i++) {
        timing.point_ns[i] = NO_POINT;
        timing.closing_op[timing.ops[i].step] = i;
    }
    for (int32_t i = 0; i < timing.causes.nodes.count; i++) {
        const Node *node = &timing.causes.nodes.items[i];
        const Activity *activity = activity_of(&timing, i);
        if (!activity_on_device(activity->kind) && node->track < rank->timeline.tracks.count)
            add_host_node(&timing, i, activity);
        else if (activity->op != NONE)
            add_device_node(&timing, node, activity);
    }
    if (!rank->on_cpu)
        set_host_times(&timing);
    // Worth a remark from a hundredth of the recording.
    if (timing.unrecorded_ns > (timing.causes.nodes.count ? VEC_LAST(timing.causes.nodes).end_ns / 100 : 0))
        trace_remark(conversion->trace, "The GPU pauses for long with work queued. That is taken for kernels that the "
                                        "profiler missed, and follows the GPU's speed.");
    arena_child_free(scratch);
}
