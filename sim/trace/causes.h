// Why each activity of a timeline started when it did. Replaying the causes gives back the recorded times, and gives
// other times, correctly, when a duration changes. docs/models.md lists the rules.
#pragma once

#include "trace/trace.h"

// A node may start `lag_ns` after this one ends.
typedef struct {
    int32_t node;
    int64_t lag_ns;
} Cause;

// An activity with its waiting taken out. A synchronous copy's call has two: one launches, and one waits and returns.
// A step boundary has a second one too, its mark: the moment when the work launched before it has ended.
typedef struct {
    int32_t activity;
    int32_t track;    // of the timeline; marks are on one more track
    int32_t position; // on the track
    int64_t start_ns, end_ns;
    int64_t gap_ns; // the least time after the track's previous node
    int32_t first_cause, cause_count;
    bool is_unrecorded; // device work that the profiler missed, just before the activity
} Node;

// Nodes are in the order in which their work was issued, and every cause is an earlier node.
typedef struct {
    VEC(Node) nodes;
    VEC(Cause) causes;
} Causes;

Causes causes_find(Arena *arena, const Rank *rank);
