// The state of causes_find as it walks a timeline in issue order.
#pragma once

#include "trace/causes.h"

// Host and device clocks agree to about this, and old profiles round to microseconds.
#define CLOCK_TOLERANCE_NS INT64_C(10000)

// What is usual in this recording.
typedef struct {
    int64_t launch_ns;     // a launch call that does not block
    int64_t launch_lag_ns; // from a launch to its kernel's start on an idle stream
    int64_t stream_gap_ns; // between kernels that were queued
} Habits;

typedef struct {
    IntVec nodes;
    bool shares_stream;                  // a thread that takes turns with others, as the main and autograd threads do
    int32_t current_stream, last_record; // a thread's
    uint16_t slow_launches;              // a bit for each of a thread's latest
    int32_t finished;                    // a stream's nodes that had ended at the latest launch
    bool runs_collectives;               // a stream that has more of them than kernels
    int64_t recorded_end_ns;
    IntVec awaited;        // by the stream's next work
    int32_t guessed_waits; // likewise: so many waits for an unknown event
} TrackState;

typedef struct {
    int32_t node;
    int64_t usual_lag_ns;
} Suspect;

// The nodes that an event follows: a stretch of `captured`.
typedef struct {
    int32_t first, count;
} Capture;

typedef struct {
    Arena *arena, *scratch;
    const Rank *rank;
    const Activity *activities;
    Habits habits;
    Causes found;
    TrackState *tracks;
    IntVec streams;
    int32_t *node_of;    // each activity's first node
    int32_t *first_work; // of each call: the activity that it launched first
    Capture *captures;   // of each event record
    IntVec captured;
    bool *launches_collective; // of each operator
    bool has_unknown_waits;
    IntVec device_nodes;
    IntVec open_collectives; // that nothing has waited for yet, oldest first
    int32_t last_turn;       // the latest node of a thread that shares a stream
    VEC(Suspect) suspects;   // of the node being added
} Sleuth;

static inline const Node *sleuth_node(const Sleuth *sleuth, int32_t node) {
    return &sleuth->found.nodes.items[node];
}

static inline int32_t sleuth_last_node(const Sleuth *sleuth, int32_t track) {
    return track != NONE && sleuth->tracks[track].nodes.count ? VEC_LAST(sleuth->tracks[track].nodes) : NONE;
}

// Whether the recording allows that what happened at `time_ns` waited for the node.
static inline bool sleuth_ended_by(const Sleuth *sleuth, int32_t node, int64_t time_ns) {
    return node != NONE &&
           activity_end_ns(&sleuth->activities[sleuth_node(sleuth, node)->activity]) <= time_ns + CLOCK_TOLERANCE_NS;
}

// causes.c. A suspect of NONE is ignored.
void sleuth_suspect(Sleuth *sleuth, int32_t node, int64_t usual_lag_ns);
// The latest of the suspects' ends, or `otherwise_ns` if that is later.
int64_t sleuth_latest_end_ns(const Sleuth *sleuth, int64_t otherwise_ns);
// Makes the suspects its causes. The track would have got to it at `ready_ns`, had it not waited for them.
void sleuth_add_node(Sleuth *sleuth, int32_t activity, int32_t track, int64_t ready_ns, int64_t start_ns,
                     int64_t end_ns);
// The stream's latest node that ended in this interval, or NONE.
int32_t sleuth_ended_between(const Sleuth *sleuth, int32_t stream, int64_t from_ns, int64_t until_ns);

// causes_host.c
void sleuth_add_call(Sleuth *sleuth, int32_t activity);
void sleuth_add_return(Sleuth *sleuth, int32_t activity);

// causes_device.c
void sleuth_add_device_work(Sleuth *sleuth, int32_t activity);
// Suspects the collectives that the activity must have waited for, if it is an update.
void sleuth_await_reductions(Sleuth *sleuth, const Activity *activity);
// Suspects all that the stream's next work would wait for, as far as it had ended by `time_ns`.
void sleuth_await_pending(Sleuth *sleuth, int32_t stream, int64_t time_ns);
