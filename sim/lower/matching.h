// What the two parts of matching collectives share.
#pragma once

#include "lower/lowering.h"

// After the clocks are aligned, the parts of one collective overlap to within this.
#define OVERLAP_TOLERANCE_NS INT64_C(50000)

typedef struct {
    int32_t row; // the activity or operator
    int32_t step;
    const char *name;
    Transfer transfer;
    Origin origin;
    int64_t start_ns; // or NONE
    int64_t duration_ns;
} Occurrence;

typedef struct {
    int32_t rank;
    int32_t shift; // its occurrence i is the longest member's i + shift
    VEC(Occurrence) occurrences;
} Member;

// A process group, or one direction between two ranks.
typedef struct {
    VEC(Member) members;
    int32_t longest; // the member with most occurrences
} Channel;

typedef struct {
    Lowering *lowering;
    VEC(Channel) channels;
    IdMap channel_by_key;
    bool is_timed;
    bool is_captured; // the ranks have the same steps, whole, so order is enough
    int64_t unmatched;
} Matching;

// matching_clocks.c: sets each member's shift, and each rank's clock offset.
void matching_align_clocks(const Matching *matching);

// Only some of its group take part in it. A batch of sends and receives is one kernel of no known kind.
static inline bool has_unknown_partners(const Transfer *transfer) {
    return transfer->collective == COLLECTIVE_OTHER ||
           (collective_is_point_to_point(transfer->collective) && transfer->peer == NONE);
}

static inline bool transfers_are_alike(const Transfer *a, const Transfer *b) {
    return a->collective == b->collective ||
           (collective_is_point_to_point(a->collective) && collective_is_point_to_point(b->collective));
}
