#include "base/stats.h"
#include "trace/issue_order.h"
#include "trace/sleuth.h"

// For a recording too short to show its own: typical of CUDA on Linux.
static const Habits DEFAULT_HABITS = {.launch_ns = 5000, .launch_lag_ns = 3000, .stream_gap_ns = 1000};

void sleuth_suspect(Sleuth *sleuth, int32_t node, int64_t usual_lag_ns) {
    if (node != NONE)
        VEC_PUSH(sleuth->scratch, sleuth->suspects, (Suspect){node, usual_lag_ns});
}

int64_t sleuth_latest_end_ns(const Sleuth *sleuth, int64_t otherwise_ns) {
    for (int32_t i = 0; i < sleuth->suspects.count; i++)
        otherwise_ns = MAX(otherwise_ns, sleuth_node(sleuth, sleuth->suspects.items[i].node)->end_ns);
    return otherwise_ns;
}

int32_t sleuth_ended_between(const Sleuth *sleuth, int32_t stream, int64_t from_ns, int64_t until_ns) {
    IntVec nodes = sleuth->tracks[stream].nodes;
    int32_t low = 0;
    for (int32_t high = nodes.count; low < high;) {
        int32_t middle = low + (high - low) / 2;
        if (sleuth_node(sleuth, nodes.items[middle])->end_ns <= until_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && sleuth_node(sleuth, nodes.items[low - 1])->end_ns >= from_ns ? nodes.items[low - 1] : NONE;
}

// The cause that came last keeps all of its recorded lag. The others keep the usual lag at most, because the rest of
// theirs was spent waiting for that one. A cause that seems to end too late, by the clocks' error, delays the node, and
// later slack absorbs the delay.
void sleuth_add_node(Sleuth *sleuth, int32_t activity, int32_t track, int64_t ready_ns, int64_t start_ns,
                     int64_t end_ns) {
    int32_t previous = sleuth_last_node(sleuth, track);
    int64_t free_ns = previous == NONE ? 0 : sleuth_node(sleuth, previous)->end_ns;
    Node node = {activity, track, sleuth->tracks[track].nodes.count, .first_cause = sleuth->found.causes.count};
    node.start_ns = sleuth_latest_end_ns(sleuth, MAX(start_ns, free_ns));
    node.end_ns = node.start_ns + MAX(0, end_ns - start_ns);
    ready_ns = MIN(MAX(ready_ns, free_ns), node.start_ns);
    int32_t binding = NONE;
    int64_t latest_ns = ready_ns;
    for (int32_t i = 0; i < sleuth->suspects.count; i++) {
        const Suspect *suspect = &sleuth->suspects.items[i];
        int64_t due_ns = sleuth_node(sleuth, suspect->node)->end_ns + suspect->usual_lag_ns;
        if (due_ns >= latest_ns && sleuth_node(sleuth, suspect->node)->track != track) {
            latest_ns = due_ns;
            binding = i;
        }
    }
    node.gap_ns = (binding == NONE ? node.start_ns : ready_ns) - free_ns;
    for (int32_t i = 0; i < sleuth->suspects.count; i++) {
        const Suspect *suspect = &sleuth->suspects.items[i];
        int64_t slack_ns = node.start_ns - sleuth_node(sleuth, suspect->node)->end_ns;
        if (sleuth_node(sleuth, suspect->node)->track != track)
            VEC_PUSH(sleuth->arena, sleuth->found.causes,
                     (Cause){suspect->node, i == binding ? slack_ns : MIN(slack_ns, suspect->usual_lag_ns)});
    }
    node.cause_count = sleuth->found.causes.count - node.first_cause;
    sleuth->suspects.count = 0;
    if (sleuth->node_of[activity] == NONE)
        sleuth->node_of[activity] = sleuth->found.nodes.count;
    VEC_PUSH(sleuth->scratch, sleuth->tracks[track].nodes, sleuth->found.nodes.count);
    VEC_PUSH(sleuth->arena, sleuth->found.nodes, node);
}

static Habits learn_habits(const Sleuth *sleuth) {
    const Timeline *timeline = &sleuth->rank->timeline;
    Samples launches = {0};
    Samples lags = {0};
    Samples gaps = {0};
    int64_t *free_ns = ARENA_NEW(sleuth->scratch, int64_t, timeline->tracks.count);
    for (int32_t i = 0; i < timeline->activities.count; i++) {
        const Activity *work = &sleuth->activities[i];
        if (work->kind == ACTIVITY_LAUNCH)
            VEC_PUSH(sleuth->scratch, launches, (double)work->duration_ns);
        if (work->kind == ACTIVITY_KERNEL && work->call != NONE) {
            const Activity *call = &sleuth->activities[work->call];
            if (call->start_ns > free_ns[work->track])
                VEC_PUSH(sleuth->scratch, lags, (double)MAX(0, work->start_ns - activity_end_ns(call)));
            else if (activity_end_ns(call) + CLOCK_TOLERANCE_NS < free_ns[work->track])
                VEC_PUSH(sleuth->scratch, gaps, (double)MAX(0, work->start_ns - free_ns[work->track]));
        }
        free_ns[work->track] = MAX(free_ns[work->track], activity_end_ns(work));
    }
    // Blocked launches can be most of them, so the median will not do. A lag that is the clocks' offset, or a first
    // kernel's loading, is not usual however often it shows.
    double lag_ns = samples_quantile(&lags, 0.5, (double)DEFAULT_HABITS.launch_lag_ns);
    double gap_ns = samples_quantile(&gaps, 0.5, (double)DEFAULT_HABITS.stream_gap_ns);
    return (Habits){(int64_t)samples_quantile(&launches, 0.1, (double)DEFAULT_HABITS.launch_ns),
                    MIN((int64_t)lag_ns, 5 * CLOCK_TOLERANCE_NS), MIN((int64_t)gap_ns, CLOCK_TOLERANCE_NS)};
}

// Threads that launch on one stream must be taking turns.
static void survey_launches(Sleuth *sleuth) {
    const Timeline *timeline = &sleuth->rank->timeline;
    int32_t *collective_lead = ARENA_NEW(sleuth->scratch, int32_t, timeline->tracks.count);
    int32_t *launcher_of = indices_new(sleuth->scratch, timeline->tracks.count);
    for (int32_t i = 0; i < timeline->activities.count; i++) {
        const Activity *work = &sleuth->activities[i];
        sleuth->has_unknown_waits |= work->kind == ACTIVITY_STREAM_WAIT && (work->call == NONE || work->stream == NONE);
        collective_lead[work->track] += (work->kind == ACTIVITY_COLLECTIVE) - (work->kind == ACTIVITY_KERNEL);
        sleuth->tracks[work->track].runs_collectives = collective_lead[work->track] > 0;
        if (work->kind == ACTIVITY_STEP)
            sleuth->tracks[work->track].shares_stream = true;
        if (!activity_on_device(work->kind) || work->call == NONE)
            continue;
        const Activity *call = &sleuth->activities[work->call];
        int32_t *first = &sleuth->first_work[work->call];
        // A CUDA graph's branches wait for each other with no call to show it.
        sleuth->has_unknown_waits |= *first != NONE && sleuth->activities[*first].track != work->track;
        if (*first == NONE || work->start_ns < sleuth->activities[*first].start_ns)
            *first = i;
        if (work->kind == ACTIVITY_COLLECTIVE && call->op != NONE)
            sleuth->launches_collective[call->op] = true;
        int32_t *launcher = &launcher_of[work->track];
        if (*launcher != NONE && *launcher != call->track && work->kind == ACTIVITY_KERNEL)
            sleuth->tracks[*launcher].shares_stream = sleuth->tracks[call->track].shares_stream = true;
        *launcher = work->kind == ACTIVITY_KERNEL ? call->track : *launcher;
    }
}

Causes causes_find(Arena *arena, const Rank *rank) {
    const Timeline *timeline = &rank->timeline;
    Arena *scratch = arena_child_new(arena);
    Sleuth sleuth = {.arena = arena,
                     .scratch = scratch,
                     .rank = rank,
                     .activities = timeline->activities.items,
                     .tracks = ARENA_NEW(scratch, TrackState, timeline->tracks.count + 1),
                     .node_of = indices_new(scratch, timeline->activities.count),
                     .first_work = indices_new(scratch, timeline->activities.count),
                     .captures = ARENA_NEW(scratch, Capture, timeline->activities.count),
                     .launches_collective = ARENA_NEW(scratch, bool, rank->graph.ops.count),
                     .last_turn = NONE};
    for (int32_t track = 0; track < timeline->tracks.count; track++) {
        sleuth.tracks[track].current_stream = sleuth.tracks[track].last_record = NONE;
        if (timeline->tracks.items[track].is_stream)
            VEC_PUSH(scratch, sleuth.streams, track);
    }
    sleuth.habits = learn_habits(&sleuth);
    survey_launches(&sleuth);
    IssueVec issues = issue_order(scratch, timeline);
    for (int32_t i = 0; i < issues.count; i++) {
        const Issue *issue = &issues.items[i];
        if (issue->kind == ISSUE_CALL)
            sleuth_add_call(&sleuth, issue->activity);
        else if (issue->kind == ISSUE_RETURN)
            sleuth_add_return(&sleuth, issue->activity);
        else
            sleuth_add_device_work(&sleuth, issue->activity);
    }
    arena_child_free(scratch);
    return sleuth.found;
}
