// Which collectives of different ranks are one and the same. The ranks of a group issue its collectives in one order,
// so the nth match; recordings may start and end a few apart, and their clocks need not agree.
#include <math.h>

#include "base/stats.h"
#include "lower/lowering.h"

// After the clocks are aligned, the parts of one collective overlap to within this.
#define OVERLAP_TOLERANCE_NS INT64_C(50000)
enum { WIDEST_SHIFT = 64 };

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
    int32_t shift; // its occurrence i is the channel's i + shift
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
    int64_t unmatched;
} Matching;

static void add_occurrence(Matching *matching, int32_t rank, Occurrence occurrence) {
    Arena *scratch = matching->lowering->scratch;
    const Transfer *transfer = &occurrence.transfer;
    uint64_t key = hash_mix((uint64_t)transfer->group);
    if (collective_is_point_to_point(transfer->collective)) {
        int32_t own = matching->lowering->trace->ranks.items[rank].rank;
        bool sends = transfer->collective == COLLECTIVE_SEND;
        key = hash_mix(key + 1 + (uint64_t)(sends ? idmap_pair(own, transfer->peer) : idmap_pair(transfer->peer, own)));
    }
    int32_t index = idmap_get(&matching->channel_by_key, (int64_t)key);
    if (index == NONE || !matching->channels.items) {
        index = matching->channels.count;
        idmap_put(scratch, &matching->channel_by_key, (int64_t)key, index);
        VEC_PUSH(scratch, matching->channels, (Channel){0});
    }
    Channel *channel = &matching->channels.items[index];
    if (channel->members.count == 0 || VEC_LAST(channel->members).rank != rank)
        VEC_PUSH(scratch, channel->members, (Member){.rank = rank});
    VEC_PUSH(scratch, VEC_LAST(channel->members).occurrences, occurrence);
    if (VEC_LAST(channel->members).occurrences.count > channel->members.items[channel->longest].occurrences.count)
        channel->longest = channel->members.count - 1;
    matching->is_timed &= occurrence.start_ns != NONE;
}

static void gather(Matching *matching, int32_t rank_index) {
    Lowering *lowering = matching->lowering;
    const Rank *rank = &lowering->trace->ranks.items[rank_index];
    bool is_graph = lowering->plan->view == VIEW_GRAPH;
    int32_t *activity_of = indices_new(lowering->scratch, rank->graph.ops.count);
    lowering->collective_of[rank_index] =
        indices_new(lowering->scratch, is_graph ? rank->graph.ops.count : rank->timeline.activities.count);
    for (int32_t i = 0; i < rank->timeline.activities.count; i++) {
        const Activity *activity = &rank->timeline.activities.items[i];
        if (activity->kind == ACTIVITY_COLLECTIVE && activity->op != NONE)
            activity_of[activity->op] = i;
        if (activity->kind == ACTIVITY_COLLECTIVE && !is_graph)
            add_occurrence(matching, rank_index,
                           (Occurrence){i, 0, lowering_text(lowering, activity->name), activity->transfer,
                                        ORIGIN_MEASURED, activity->start_ns, activity->duration_ns});
    }
    for (int32_t i = 0; is_graph && i < rank->graph.ops.count; i++) {
        const Op *op = &rank->graph.ops.items[i];
        int64_t start_ns = activity_of[i] == NONE ? NONE : rank->timeline.activities.items[activity_of[i]].start_ns;
        double time_ns = (double)op->time_ns + op->time_per_sample_ns * lowering_microbatch(lowering, rank_index);
        if (op->kind == OP_COLLECTIVE)
            add_occurrence(matching, rank_index,
                           (Occurrence){i, op->step, lowering_text(lowering, op->name), op->transfer, op->origin,
                                        start_ns, llround(MIN(time_ns, MAX_TIME_NS))});
    }
}

static bool same_kind(const Transfer *a, const Transfer *b) {
    return a->collective == b->collective ||
           (collective_is_point_to_point(a->collective) && collective_is_point_to_point(b->collective));
}

// The parts of a collective end together. Gives the member's clock offset from the longest member's at this shift, and
// returns how badly the ends then agree.
static double misfit_ns(const Matching *matching, const Member *longest, const Member *member, int32_t shift,
                        double *offset_ns) {
    Arena *scratch = matching->lowering->scratch;
    Samples differences = {0};
    double misfit = 0;
    for (int32_t i = 0; i < member->occurrences.count; i++) {
        const Occurrence *own = &member->occurrences.items[i];
        const Occurrence *other = &longest->occurrences.items[i + shift];
        VEC_PUSH(scratch, differences,
                 (double)(other->start_ns + other->duration_ns - own->start_ns - own->duration_ns));
        misfit += same_kind(&own->transfer, &other->transfer) ? 0 : MAX_TIME_NS;
    }
    *offset_ns = samples_quantile(&differences, 0.5, 0);
    for (int32_t i = 0; i < differences.count; i++)
        misfit += fabs(differences.items[i] - *offset_ns);
    arena_release(differences.items);
    return misfit;
}

// Returns the member's clock offset from the longest member's.
static int64_t find_shift(const Matching *matching, const Member *longest, Member *member) {
    int32_t spare = longest->occurrences.count - member->occurrences.count;
    double best_misfit = INFINITY;
    double best_offset_ns = 0;
    for (int32_t shift = 0; shift <= MIN(spare, WIDEST_SHIFT); shift++) {
        double offset_ns = 0;
        double misfit = misfit_ns(matching, longest, member, shift, &offset_ns);
        if (misfit < best_misfit || (misfit == best_misfit && fabs(offset_ns) < fabs(best_offset_ns))) {
            best_misfit = misfit;
            best_offset_ns = offset_ns;
            member->shift = shift;
        }
    }
    return llround(best_offset_ns);
}

// Ranks that a channel joins share a clock from then on; `clock_of` names the clock that each rank's offset is on.
static void align_channel(const Matching *matching, Channel *channel, int32_t *clock_of) {
    int32_t ranks = matching->lowering->trace->ranks.count;
    int64_t *offsets_ns = matching->lowering->clock_offset_ns;
    const Member *longest = &channel->members.items[channel->longest];
    for (Member *member = channel->members.items; member < channel->members.items + channel->members.count; member++) {
        int64_t change_ns =
            offsets_ns[longest->rank] + find_shift(matching, longest, member) - offsets_ns[member->rank];
        int32_t clock = clock_of[member->rank];
        for (int32_t rank = 0; clock != clock_of[longest->rank] && rank < ranks; rank++) {
            if (clock_of[rank] == clock) {
                clock_of[rank] = clock_of[longest->rank];
                offsets_ns[rank] += change_ns;
            }
        }
    }
}

static void align_clocks(const Matching *matching) {
    const Lowering *lowering = matching->lowering;
    int32_t ranks = lowering->trace->ranks.count;
    int32_t *clock_of = ARENA_NEW(lowering->scratch, int32_t, ranks);
    for (int32_t rank = 0; rank < ranks; rank++)
        clock_of[rank] = rank;
    // A send may end long before its receive, so only collectives set the clocks where they can.
    for (int32_t pass = 0; pass < 2; pass++) {
        for (int32_t i = 0; i < matching->channels.count; i++) {
            Channel *channel = &matching->channels.items[i];
            if (collective_is_point_to_point(channel->members.items[0].occurrences.items[0].transfer.collective) ==
                pass)
                align_channel(matching, channel, clock_of);
        }
    }
    int64_t earliest_ns = INT64_MAX;
    for (int32_t rank = 0; rank < lowering->ranks; rank++)
        earliest_ns = MIN(earliest_ns, lowering->clock_offset_ns[rank]);
    for (int32_t rank = 0; rank < ranks; rank++)
        lowering->clock_offset_ns[rank] -= earliest_ns;
}

static const Occurrence *occurrence_at(const Member *member, int32_t position) {
    int32_t index = position - member->shift;
    return index >= 0 && index < member->occurrences.count ? &member->occurrences.items[index] : NULL;
}

// NULL if the members' occurrences at this position can be one collective.
static const char *mismatch(const Matching *matching, const Channel *channel, int32_t position) {
    const Occurrence *model = occurrence_at(&channel->members.items[channel->longest], position);
    int64_t last_start_ns = INT64_MIN;
    int64_t first_end_ns = INT64_MAX;
    if (collective_is_point_to_point(model->transfer.collective) && channel->members.count != 2)
        return "has no other end";
    for (int32_t i = 0; i < channel->members.count; i++) {
        const Occurrence *occurrence = occurrence_at(&channel->members.items[i], position);
        if (!occurrence || occurrence->step != model->step)
            return "is missing from another rank's step";
        if (!same_kind(&occurrence->transfer, &model->transfer))
            return "meets another kind of collective on another rank";
        int64_t start_ns = occurrence->start_ns + matching->lowering->clock_offset_ns[channel->members.items[i].rank];
        last_start_ns = MAX(last_start_ns, start_ns);
        first_end_ns = MIN(first_end_ns, start_ns + occurrence->duration_ns);
    }
    if (!matching->is_timed && model->transfer.group == 0 &&
        !collective_is_point_to_point(model->transfer.collective) &&
        channel->members.count < matching->lowering->trace->ranks.count)
        return "is missing from another rank";
    return matching->is_timed && last_start_ns > first_end_ns + OVERLAP_TOLERANCE_NS ? "does not overlap" : NULL;
}

static Status add_meeting(Lowering *lowering, const Member *members, int32_t count, int32_t position, bool complete,
                          Error *error) {
    const Occurrence *first = occurrence_at(&members[0], position);
    Meeting meeting = {first->name, first->transfer, {0}, first->duration_ns, first->origin, complete};
    bool receiver_is_first = count == 2 && first->transfer.collective == COLLECTIVE_RECEIVE;
    for (int32_t i = 0; i < count; i++) {
        const Occurrence *occurrence = occurrence_at(&members[i], position);
        VEC_PUSH(lowering->scratch, meeting.ranks, members[receiver_is_first ? 1 - i : i].rank);
        meeting.transfer.bytes = MAX(meeting.transfer.bytes, occurrence->transfer.bytes);
        // The rank that came last waited for no one. A written time has no waiting in it, and may be on one rank only.
        meeting.recorded_ns = first->origin == ORIGIN_GIVEN ? MAX(meeting.recorded_ns, occurrence->duration_ns)
                                                            : MIN(meeting.recorded_ns, occurrence->duration_ns);
    }
    int32_t index = NONE;
    TRY(collective_add_recorded(lowering, &meeting, &index, error));
    for (int32_t i = 0; i < count; i++)
        lowering->collective_of[members[i].rank][occurrence_at(&members[i], position)->row] = index;
    arena_release(meeting.ranks.items);
    return STATUS_OK;
}

static Status add_position(Matching *matching, const Channel *channel, int32_t position, Error *error) {
    Lowering *lowering = matching->lowering;
    const char *fault = mismatch(matching, channel, position);
    if (!fault)
        return add_meeting(lowering, channel->members.items, channel->members.count, position, true, error);
    const Member *longest = &channel->members.items[channel->longest];
    const Occurrence *model = occurrence_at(longest, position);
    if (!matching->is_timed)
        return FAIL(error, STATUS_BAD_INPUT, "rank %d, ops[%d] (%.80s) %s; give each of its ranks the same, in order",
                    lowering->trace->ranks.items[longest->rank].rank, model->row, model->name, fault);
    matching->unmatched++;
    for (int32_t i = 0; i < channel->members.count; i++) {
        if (occurrence_at(&channel->members.items[i], position))
            TRY(add_meeting(lowering, &channel->members.items[i], 1, position, false, error));
    }
    return STATUS_OK;
}

Status match_collectives(Lowering *lowering, Error *error) {
    int32_t ranks = lowering->trace->ranks.count;
    Matching matching = {.lowering = lowering, .is_timed = true};
    lowering->collective_of = arena_alloc(lowering->scratch, (size_t)ranks, sizeof(int32_t *));
    lowering->clock_offset_ns = ARENA_NEW(lowering->scratch, int64_t, ranks);
    for (int32_t rank = 0; rank < ranks; rank++)
        gather(&matching, rank);
    if (matching.is_timed)
        align_clocks(&matching);
    for (int32_t i = 0; i < matching.channels.count; i++) {
        const Channel *channel = &matching.channels.items[i];
        for (int32_t position = 0; position < channel->members.items[channel->longest].occurrences.count; position++)
            TRY(add_position(&matching, channel, position, error));
    }
    if (matching.unmatched > 0)
        notes_add(lowering->arena, lowering->notes,
                  "%lld collective%s could not be matched between the ranks; each keeps its recorded time, waiting "
                  "included, and holds no other rank up.",
                  (long long)matching.unmatched, text_plural(matching.unmatched));
    return STATUS_OK;
}
