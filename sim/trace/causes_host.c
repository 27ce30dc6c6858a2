// What a host thread waits for: the device, room in the launch queue, and other threads.
#include "trace/sleuth.h"

// A launch that takes several times as long as usual waited for the queue if that was nearly full. Events and large
// arguments take entries too, so it can fill at a lower depth. But one launch in a hundred is slow by chance, so there
// it takes a very long one, or several among a thread's last sixteen.
enum { SLOW_RATIO = 3, NEARLY_FULL = LAUNCH_QUEUE_DEPTH * 7 / 8, PERHAPS_FULL = LAUNCH_QUEUE_DEPTH / 4, SEVERAL = 4 };
#define VERY_LONG_NS INT64_C(1000000)

// A synchronising call returns within this time of the work that it waited for.
#define WAKE_UP_NS INT64_C(100000)

// Returns when the thread would have reached the call. A gap in which its partner worked was a wait.
static int64_t take_turn(Sleuth *sleuth, const Activity *call) {
    int32_t turn = sleuth->last_turn;
    if (!sleuth->tracks[call->track].shares_stream)
        return call->start_ns;
    sleuth->last_turn = sleuth->found.nodes.count;
    if (turn == NONE || sleuth_node(sleuth, turn)->track == call->track ||
        !sleuth_ended_by(sleuth, turn, call->start_ns))
        return call->start_ns;
    sleuth_suspect(sleuth, turn, MAX(0, call->start_ns - sleuth_node(sleuth, turn)->end_ns));
    return 0;
}

static int32_t outstanding_work(Sleuth *sleuth, int64_t time_ns) {
    int32_t count = 0;
    for (int32_t i = 0; i < sleuth->streams.count; i++) {
        TrackState *stream = &sleuth->tracks[sleuth->streams.items[i]];
        while (stream->finished < stream->nodes.count &&
               sleuth_node(sleuth, stream->nodes.items[stream->finished])->end_ns <= time_ns)
            stream->finished++;
        count += stream->nodes.count - stream->finished;
    }
    return count;
}

// The device work that ended last in this interval, or NONE.
static int32_t last_to_end(const Sleuth *sleuth, int64_t from_ns, int64_t until_ns) {
    int32_t last = NONE;
    for (int32_t i = 0; i < sleuth->streams.count; i++) {
        int32_t node = sleuth_ended_between(sleuth, sleuth->streams.items[i], from_ns, until_ns);
        if (node != NONE && (last == NONE || sleuth_node(sleuth, node)->end_ns > sleuth_node(sleuth, last)->end_ns))
            last = node;
    }
    return last;
}

static bool met_full_queue(Sleuth *sleuth, TrackState *thread, int64_t start_ns, int64_t end_ns) {
    bool is_slow = end_ns - start_ns > SLOW_RATIO * sleuth->habits.launch_ns;
    thread->slow_launches = (uint16_t)(thread->slow_launches << 1 | is_slow);
    bool is_no_chance = end_ns - start_ns > VERY_LONG_NS || __builtin_popcount(thread->slow_launches) >= SEVERAL;
    return is_slow && outstanding_work(sleuth, start_ns) >= (is_no_chance ? PERHAPS_FULL : NEARLY_FULL);
}

// The node ends when the work is handed over, which may be before the call returns.
static void add_launch(Sleuth *sleuth, int32_t index, int64_t ready_ns) {
    const Activity *call = &sleuth->activities[index];
    int64_t usual_ns = sleuth->habits.launch_ns;
    int64_t start_ns = call->start_ns;
    int64_t end_ns = activity_end_ns(call);
    if (call->kind == ACTIVITY_BLOCKING_LAUNCH)
        end_ns = MIN(end_ns, start_ns + usual_ns);
    if (sleuth->first_work[index] != NONE)
        end_ns = MAX(start_ns, MIN(end_ns, sleuth->activities[sleuth->first_work[index]].start_ns));
    int32_t made_room = NONE;
    if (met_full_queue(sleuth, &sleuth->tracks[call->track], start_ns, end_ns))
        made_room = last_to_end(sleuth, start_ns, end_ns);
    if (made_room != NONE)
        start_ns = MAX(sleuth_node(sleuth, made_room)->end_ns, end_ns - usual_ns);
    int32_t oldest = sleuth->device_nodes.count - LAUNCH_QUEUE_DEPTH;
    if (made_room == NONE && oldest >= 0 && sleuth_node(sleuth, sleuth->device_nodes.items[oldest])->end_ns <= start_ns)
        made_room = sleuth->device_nodes.items[oldest];
    sleuth_suspect(sleuth, made_room, 0);
    sleuth_add_node(sleuth, index, call->track, ready_ns, start_ns, end_ns);
}

// What is left of the call after the suspects have ended is the host's work.
static void add_wait(Sleuth *sleuth, int32_t index, int64_t ready_ns) {
    const Activity *call = &sleuth->activities[index];
    int64_t start_ns = MIN(sleuth_latest_end_ns(sleuth, call->start_ns), activity_end_ns(call));
    sleuth_add_node(sleuth, index, call->track, ready_ns, start_ns, activity_end_ns(call));
}

static void suspect_if_ended(Sleuth *sleuth, int32_t node, const Activity *call) {
    if (sleuth_ended_by(sleuth, node, activity_end_ns(call) + call->duration_ns / 10))
        sleuth_suspect(sleuth, node, 0);
}

// For a call whose target was not recorded: whatever ended just before it returned, unless a suspect explains that.
static void suspect_by_timing(Sleuth *sleuth, const Activity *call) {
    int64_t end_ns = activity_end_ns(call);
    int64_t from_ns = MAX(call->start_ns, end_ns - WAKE_UP_NS);
    if (sleuth_latest_end_ns(sleuth, 0) < from_ns)
        sleuth_suspect(sleuth, last_to_end(sleuth, from_ns, end_ns), 0);
}

static void add_sync(Sleuth *sleuth, int32_t index, int64_t ready_ns) {
    const Activity *call = &sleuth->activities[index];
    const TrackState *thread = &sleuth->tracks[call->track];
    if (call->kind == ACTIVITY_STREAM_SYNC) {
        int32_t stream = call->stream != NONE ? call->stream : thread->current_stream;
        suspect_if_ended(sleuth, sleuth_last_node(sleuth, stream), call);
        if (stream != NONE)
            sleuth_await_pending(sleuth, stream, activity_end_ns(call));
    } else if (call->kind == ACTIVITY_EVENT_SYNC) {
        int32_t record = call->call != NONE ? call->call : thread->last_record;
        for (int32_t i = 0; record != NONE && i < sleuth->captures[record].count; i++)
            suspect_if_ended(sleuth, sleuth->captured.items[sleuth->captures[record].first + i], call);
    } else {
        for (int32_t i = 0; i < sleuth->streams.count; i++)
            suspect_if_ended(sleuth, sleuth_last_node(sleuth, sleuth->streams.items[i]), call);
    }
    suspect_by_timing(sleuth, call);
    add_wait(sleuth, index, ready_ns);
}

void sleuth_add_return(Sleuth *sleuth, int32_t activity) {
    const Activity *call = &sleuth->activities[activity];
    int32_t work = sleuth->first_work[activity];
    if (sleuth->tracks[call->track].shares_stream)
        sleuth->last_turn = sleuth->found.nodes.count;
    if (work != NONE)
        suspect_if_ended(sleuth, sleuth_last_node(sleuth, sleuth->activities[work].track), call);
    // A copy to the device returns once it is staged, which may have to wait for the stream.
    if (work != NONE && sleuth->suspects.count == 0)
        sleuth_suspect(
            sleuth, sleuth_ended_between(sleuth, sleuth->activities[work].track, call->start_ns, activity_end_ns(call)),
            0);
    int64_t launched_ns = sleuth_node(sleuth, sleuth->node_of[activity])->end_ns;
    int64_t start_ns = MIN(sleuth_latest_end_ns(sleuth, launched_ns), activity_end_ns(call));
    sleuth_add_node(sleuth, activity, call->track, 0, start_ns, activity_end_ns(call));
}

// An event follows its stream's last work, and all that the stream has been told to wait for since.
static Capture capture(Sleuth *sleuth, int32_t stream) {
    int32_t first = sleuth->captured.count;
    if (sleuth_last_node(sleuth, stream) != NONE)
        VEC_PUSH(sleuth->scratch, sleuth->captured, sleuth_last_node(sleuth, stream));
    for (int32_t i = 0; stream != NONE && i < sleuth->tracks[stream].awaited.count; i++)
        VEC_PUSH(sleuth->scratch, sleuth->captured, sleuth->tracks[stream].awaited.items[i]);
    return (Capture){first, sleuth->captured.count - first};
}

// The latest node of each stream stands for the earlier ones.
static void await_node(Sleuth *sleuth, IntVec *awaited, int32_t node) {
    for (int32_t i = 0; i < awaited->count; i++) {
        if (sleuth_node(sleuth, awaited->items[i])->track == sleuth_node(sleuth, node)->track) {
            awaited->items[i] = MAX(awaited->items[i], node);
            return;
        }
    }
    VEC_PUSH(sleuth->scratch, *awaited, node);
}

static void note_event(Sleuth *sleuth, int32_t index) {
    const Activity *call = &sleuth->activities[index];
    TrackState *thread = &sleuth->tracks[call->track];
    int32_t stream = call->stream != NONE ? call->stream : thread->current_stream;
    if (call->kind == ACTIVITY_EVENT_RECORD) {
        sleuth->captures[index] = capture(sleuth, stream);
        thread->last_record = index;
    } else if (call->call != NONE && call->stream != NONE) {
        Capture event = sleuth->captures[call->call];
        for (int32_t i = 0; i < event.count; i++)
            await_node(sleuth, &sleuth->tracks[stream].awaited, sleuth->captured.items[event.first + i]);
    } else if (stream != NONE && (call->op == NONE || !sleuth->launches_collective[call->op])) {
        // Inside a collective's own operator, the wait is that of its stream for the computation.
        sleuth->tracks[stream].guessed_waits++;
    }
}

// On a CPU, a thread that waits for a collective just shows a gap.
static int64_t await_in_gap(Sleuth *sleuth, const Activity *work, int64_t ready_ns) {
    int32_t previous = sleuth_last_node(sleuth, work->track);
    int64_t free_ns = previous == NONE ? 0 : sleuth_node(sleuth, previous)->end_ns;
    int32_t awaited = work->start_ns - free_ns > WAKE_UP_NS ? last_to_end(sleuth, free_ns, work->start_ns) : NONE;
    sleuth_suspect(sleuth, awaited, 0);
    sleuth_await_reductions(sleuth, work);
    return awaited == NONE ? ready_ns : 0;
}

static void add_mark(Sleuth *sleuth, int32_t index) {
    sleuth_suspect(sleuth, sleuth->node_of[index], 0);
    for (int32_t i = 0; i < sleuth->streams.count; i++)
        sleuth_suspect(sleuth, sleuth_last_node(sleuth, sleuth->streams.items[i]), 0);
    sleuth_add_node(sleuth, index, sleuth->rank->timeline.tracks.count, 0, 0, 0);
}

void sleuth_add_call(Sleuth *sleuth, int32_t activity) {
    const Activity *call = &sleuth->activities[activity];
    int64_t ready_ns = take_turn(sleuth, call);
    switch (call->kind) {
    case ACTIVITY_LAUNCH:
    case ACTIVITY_BLOCKING_LAUNCH:
        add_launch(sleuth, activity, ready_ns);
        return;
    case ACTIVITY_DEVICE_SYNC:
    case ACTIVITY_STREAM_SYNC:
    case ACTIVITY_EVENT_SYNC:
    case ACTIVITY_FREE:
        add_sync(sleuth, activity, ready_ns);
        return;
    case ACTIVITY_EVENT_RECORD:
    case ACTIVITY_STREAM_WAIT:
        note_event(sleuth, activity);
        break;
    default:
        ready_ns = sleuth->rank->on_cpu ? await_in_gap(sleuth, call, ready_ns) : ready_ns;
    }
    sleuth_add_node(sleuth, activity, call->track, ready_ns, call->start_ns, activity_end_ns(call));
    if (call->kind == ACTIVITY_STEP)
        add_mark(sleuth, activity);
}
