// What work on a stream waits for: its launch, the work before it, and other streams.
#include "trace/sleuth.h"

// Work that waits for another stream starts within this time of that stream's work ending.
#define STREAM_WAKE_UP_NS INT64_C(30000)

#define LONG_PAUSE_NS INT64_C(200000)
// Clock offsets included.
#define LONGEST_LAUNCH_LAG_NS INT64_C(2000000)

// Suspects the oldest `most` open collectives that had ended by `time_ns`.
static void await_collectives(Sleuth *sleuth, int32_t most, bool reductions_only, int64_t time_ns) {
    IntVec *open = &sleuth->open_collectives;
    int32_t kept = 0;
    for (int32_t i = 0; i < open->count; i++) {
        int32_t node = open->items[i];
        CollectiveKind kind = sleuth->activities[sleuth_node(sleuth, node)->activity].transfer.collective;
        bool counts = !reductions_only || kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_REDUCE_SCATTER;
        if (counts && most > 0 && sleuth_ended_by(sleuth, node, time_ns)) {
            sleuth_suspect(sleuth, node, sleuth->habits.stream_gap_ns);
            most--;
        } else if (i >= open->count - LAUNCH_QUEUE_DEPTH) {
            open->items[kept++] = node;
        }
    }
    open->count = kept;
}

void sleuth_await_reductions(Sleuth *sleuth, const Activity *activity) {
    if (activity->op != NONE && sleuth->rank->graph.ops.items[activity->op].phase == PHASE_UPDATE)
        await_collectives(sleuth, INT32_MAX, true, activity->start_ns);
}

void sleuth_await_pending(Sleuth *sleuth, int32_t stream, int64_t time_ns) {
    TrackState *state = &sleuth->tracks[stream];
    for (int32_t i = 0; i < state->awaited.count; i++) {
        if (sleuth_ended_by(sleuth, state->awaited.items[i], time_ns))
            sleuth_suspect(sleuth, state->awaited.items[i], sleuth->habits.stream_gap_ns);
    }
    // PyTorch waits for collectives in the order in which it started them.
    if (state->guessed_waits > 0)
        await_collectives(sleuth, state->guessed_waits, false, time_ns);
    state->awaited.count = state->guessed_waits = 0;
}

// Work that started well after all its known causes, just as another stream's work ended, waited for that.
static void suspect_by_timing(Sleuth *sleuth, const Activity *work, int64_t free_ns) {
    int64_t explained_ns = sleuth_latest_end_ns(sleuth, free_ns) + sleuth->habits.launch_lag_ns + CLOCK_TOLERANCE_NS;
    int64_t from_ns = MAX(explained_ns, work->start_ns - STREAM_WAKE_UP_NS);
    for (int32_t i = 0; from_ns <= work->start_ns && i < sleuth->streams.count; i++)
        sleuth_suspect(sleuth, sleuth_ended_between(sleuth, sleuth->streams.items[i], from_ns, work->start_ns),
                       sleuth->habits.stream_gap_ns);
}

// A long pause before work that was queued well ahead, with no other stream to explain it, was work that the profiler
// missed, as happens inside CUDA graphs.
static bool follows_unrecorded_work(const Sleuth *sleuth, const Activity *work, int64_t free_ns) {
    return work->call != NONE && work->kind < ACTIVITY_COPY_IN && work->start_ns - free_ns > LONG_PAUSE_NS &&
           sleuth_latest_end_ns(sleuth, free_ns) == free_ns &&
           activity_end_ns(&sleuth->activities[work->call]) + LONGEST_LAUNCH_LAG_NS < free_ns;
}

static void follow_launch(Sleuth *sleuth, const Activity *work) {
    TrackState *thread = &sleuth->tracks[sleuth->activities[work->call].track];
    int32_t launch = sleuth->node_of[work->call];
    // On a CPU, a collective may start while the operator that launched it still runs.
    if (sleuth->rank->on_cpu && launch != NONE && !sleuth_ended_by(sleuth, launch, work->start_ns)) {
        const Node *node = sleuth_node(sleuth, launch);
        launch = node->position ? thread->nodes.items[node->position - 1] : NONE;
    }
    sleuth_suspect(sleuth, launch, sleuth->habits.launch_lag_ns);
    // A collective follows the computation that made its input.
    int32_t producer = sleuth_last_node(sleuth, thread->current_stream);
    if (work->kind == ACTIVITY_COLLECTIVE && sleuth_ended_by(sleuth, producer, work->start_ns))
        sleuth_suspect(sleuth, producer, sleuth->habits.stream_gap_ns);
    if (work->kind != ACTIVITY_COLLECTIVE && !sleuth->tracks[work->track].runs_collectives)
        thread->current_stream = work->track;
}

void sleuth_add_device_work(Sleuth *sleuth, int32_t activity) {
    const Activity *work = &sleuth->activities[activity];
    TrackState *stream = &sleuth->tracks[work->track];
    int32_t previous = sleuth_last_node(sleuth, work->track);
    int64_t free_ns = previous == NONE ? 0 : sleuth_node(sleuth, previous)->end_ns;
    if (work->call != NONE)
        follow_launch(sleuth, work);
    sleuth_await_pending(sleuth, work->track, work->start_ns);
    if (work->kind != ACTIVITY_COLLECTIVE)
        sleuth_await_reductions(sleuth, work);
    if (sleuth->has_unknown_waits || work->call == NONE)
        suspect_by_timing(sleuth, work, free_ns);
    if (follows_unrecorded_work(sleuth, work, free_ns)) {
        sleuth_add_node(sleuth, activity, work->track, free_ns, free_ns, work->start_ns);
        VEC_LAST(sleuth->found.nodes).is_unrecorded = true;
    }
    if (work->kind == ACTIVITY_COLLECTIVE)
        VEC_PUSH(sleuth->scratch, sleuth->open_collectives, sleuth->found.nodes.count);
    VEC_PUSH(sleuth->scratch, sleuth->device_nodes, sleuth->found.nodes.count);
    // Neighbours that overlap are cut apart, which keeps the stream's busy time.
    int64_t start_ns = MAX(work->start_ns, stream->recorded_end_ns);
    stream->recorded_end_ns = MAX(start_ns, activity_end_ns(work));
    sleuth_add_node(sleuth, activity, work->track, previous == NONE ? 0 : free_ns + sleuth->habits.stream_gap_ns,
                    start_ns, stream->recorded_end_ns);
}
