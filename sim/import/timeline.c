// The timeline: the calls that matter, the operators that make none, the step boundaries, and all device work.
#include "import/conversion.h"

typedef struct {
    Conversion *conversion;
    int32_t *track_of_thread, *track_of_stream;
} Building;

static int32_t track_for(const Conversion *conversion, int32_t *track, Name name, bool is_stream) {
    Timeline *timeline = &conversion->rank->timeline;
    if (*track == NONE) {
        *track = timeline->tracks.count;
        VEC_PUSH(conversion->arena, timeline->tracks, (Track){conversion_keep(conversion, name), is_stream});
    }
    return *track;
}

// `call` holds the call or operator that it comes from until they are sorted.
static void add_host_activity(const Building *building, int32_t thread, ActivityKind kind, Name name, int64_t start_ns,
                              int64_t end_ns, int32_t op, int32_t source) {
    const Conversion *conversion = building->conversion;
    int32_t track =
        track_for(conversion, &building->track_of_thread[thread], conversion->profile->threads.items[thread], false);
    VEC_PUSH(conversion->arena, conversion->rank->timeline.activities,
             (Activity){start_ns - conversion->origin_ns, end_ns - start_ns, kind, track, name, op, source, NONE,
                        NO_TRANSFER});
}

static int precedence(ActivityKind kind) {
    return kind == ACTIVITY_STEP ? 0 : kind == ACTIVITY_WORK ? 1 : 2;
}

static int by_time(const void *first, const void *second) {
    const Activity *a = first;
    const Activity *b = second;
    if (a->start_ns != b->start_ns)
        return COMPARE(a->start_ns, b->start_ns);
    int order = precedence(a->kind) - precedence(b->kind);
    return order ? order : COMPARE(a->call, b->call);
}

// Returns each operator's activity, for those that make no calls.
static const int32_t *add_host_activities(const Building *building) {
    const Conversion *conversion = building->conversion;
    const Profile *profile = conversion->profile;
    Timeline *timeline = &conversion->rank->timeline;
    for (int32_t i = 0; i < conversion->boundaries_ns.count; i++)
        add_host_activity(building, conversion->main_thread, ACTIVITY_STEP,
                          names_intern(conversion->trace->names, "step"), conversion->boundaries_ns.items[i],
                          conversion->boundaries_ns.items[i], NONE, i);
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        const Operator *source = &conversion->operators.items[i];
        track_for(conversion, &building->track_of_thread[source->thread], profile->threads.items[source->thread],
                  false);
        if (source->call_count == 0)
            add_host_activity(building, source->thread, ACTIVITY_WORK,
                              conversion_keep(conversion, profile->spans.items[source->span].name), source->start_ns,
                              source->end_ns, source->op, i);
    }
    for (int32_t i = 0; i < profile->calls.count; i++) {
        const HostCall *call = &profile->calls.items[i];
        if (building->track_of_thread[call->thread] != NONE)
            add_host_activity(building, call->thread, call->kind, conversion_keep(conversion, call->name),
                              call->start_ns, call->end_ns, call->op, i);
    }
    VEC_SORT(timeline->activities, by_time);
    int32_t *activity_of_operator = indices_new(conversion->scratch, conversion->operators.count);
    int32_t *previous_of_track = indices_new(conversion->scratch, timeline->tracks.count);
    for (int32_t i = 0; i < timeline->activities.count; i++) {
        Activity *activity = &timeline->activities.items[i];
        if (activity->kind == ACTIVITY_WORK)
            activity_of_operator[activity->call] = i;
        else if (activity->kind != ACTIVITY_STEP)
            profile->calls.items[activity->call].activity = i;
        activity->call = NONE;
        // A runtime call may hold a driver call.
        int32_t *previous = &previous_of_track[activity->track];
        Activity *outer = *previous == NONE ? activity : &timeline->activities.items[*previous];
        if (outer != activity)
            outer->duration_ns = MIN(outer->duration_ns, activity->start_ns - outer->start_ns);
        *previous = i;
    }
    return activity_of_operator;
}

static int32_t stream_track(const Building *building, int32_t stream) {
    const Conversion *conversion = building->conversion;
    return stream == NONE ? NONE
                          : track_for(conversion, &building->track_of_stream[stream],
                                      conversion->profile->streams.items[stream], true);
}

static void add_device_activities(const Building *building, const int32_t *activity_of_operator) {
    const Conversion *conversion = building->conversion;
    const Profile *profile = conversion->profile;
    int32_t first = conversion->rank->timeline.activities.count;
    for (int32_t i = 0; i < profile->works.count; i++) {
        const DeviceWork *work = &profile->works.items[i];
        int32_t call = work->call == NONE ? NONE : profile->calls.items[work->call].activity;
        VEC_PUSH(conversion->arena, conversion->rank->timeline.activities,
                 (Activity){work->start_ns - conversion->origin_ns, work->end_ns - work->start_ns, work->kind,
                            stream_track(building, work->stream), conversion_keep(conversion, work->name), work->op,
                            call, NONE, transfer_describe(conversion, work)});
    }
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        int32_t work = conversion->operators.items[i].gloo_work;
        if (work != NONE)
            conversion->rank->timeline.activities.items[first + work].call = activity_of_operator[i];
    }
}

static void add_sync_targets(const Building *building) {
    const Conversion *conversion = building->conversion;
    const Profile *profile = conversion->profile;
    IdMap activity_by_correlation = {0};
    for (int32_t i = 0; i < profile->calls.count && profile->sync_targets.count > 0; i++) {
        if (profile->calls.items[i].first_work == NONE && profile->calls.items[i].correlation != NONE)
            idmap_put(conversion->scratch, &activity_by_correlation, profile->calls.items[i].correlation,
                      profile->calls.items[i].activity);
    }
    Activity *activities = conversion->rank->timeline.activities.items;
    for (int32_t i = 0; i < profile->sync_targets.count; i++) {
        const SyncTarget *target = &profile->sync_targets.items[i];
        int32_t call = idmap_get(&activity_by_correlation, target->correlation);
        int32_t record = idmap_get(&activity_by_correlation, target->record_correlation);
        if (call == NONE)
            continue;
        activities[call].stream = stream_track(building, target->stream);
        if (record != NONE && activities[record].kind == ACTIVITY_EVENT_RECORD) {
            activities[call].call = record;
            activities[record].stream = stream_track(building, target->record_stream);
        }
    }
}

void timeline_build(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    const Building building = {conversion, indices_new(conversion->scratch, profile->threads.count),
                               indices_new(conversion->scratch, profile->streams.count)};
    add_device_activities(&building, add_host_activities(&building));
    add_sync_targets(&building);
}
