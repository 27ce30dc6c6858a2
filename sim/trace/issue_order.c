#include "trace/issue_order.h"

static int by_call(const Issue *a, const Issue *b) {
    return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns) : COMPARE(a->call, b->call);
}

static int by_issue(const void *first, const void *second) {
    const Issue *a = first;
    const Issue *b = second;
    int order = by_call(a, b);
    if (order || a->kind != b->kind)
        return order ? order : COMPARE(a->kind, b->kind);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : COMPARE(a->activity, b->activity);
}

// For each stream, its first activity with a launch. What has none before that was launched before the recording
// began, unless no launch was recorded at all.
static const int32_t *first_launched(Arena *arena, const Timeline *timeline) {
    int32_t *first = ARENA_NEW(arena, int32_t, timeline->tracks.count);
    bool has_launches = false;
    for (int32_t track = 0; track < timeline->tracks.count; track++)
        first[track] = INT32_MAX;
    for (int32_t i = timeline->activities.count - 1; i >= 0; i--) {
        const Activity *activity = &timeline->activities.items[i];
        if (activity_on_device(activity->kind) && activity->call != NONE) {
            first[activity->track] = i;
            has_launches = true;
        }
    }
    return has_launches ? first : ARENA_NEW(arena, int32_t, timeline->tracks.count);
}

IssueVec issue_order(Arena *arena, const Timeline *timeline) {
    const Activity *activities = timeline->activities.items;
    const int32_t *first = first_launched(arena, timeline);
    Issue *next_on_track = ARENA_NEW(arena, Issue, timeline->tracks.count);
    for (int32_t track = 0; track < timeline->tracks.count; track++)
        next_on_track[track].time_ns = INT64_MAX;
    IssueVec issues = {0};
    for (int32_t i = timeline->activities.count - 1; i >= 0; i--) {
        const Activity *activity = &activities[i];
        if (!activity_on_device(activity->kind)) {
            VEC_PUSH(arena, issues, (Issue){activity->start_ns, i, ISSUE_CALL, i, activity->start_ns});
            if (activity->kind == ACTIVITY_BLOCKING_LAUNCH)
                VEC_PUSH(arena, issues, (Issue){activity->start_ns, i, ISSUE_RETURN, i, activity->start_ns});
            continue;
        }
        Issue issue = {i < first[activity->track] ? -1 : activity->start_ns, INT32_MAX, ISSUE_DEVICE_WORK, i, 0};
        if (activity->call != NONE)
            issue = (Issue){activities[activity->call].start_ns, activity->call, ISSUE_DEVICE_WORK, i, 0};
        // What ran first on a stream was issued first, whatever the calls' times say.
        Issue *next = &next_on_track[activity->track];
        if (by_call(next, &issue) < 0)
            issue = (Issue){next->time_ns, next->call, ISSUE_DEVICE_WORK, i, 0};
        issue.start_ns = activity->start_ns;
        *next = issue;
        VEC_PUSH(arena, issues, issue);
    }
    VEC_SORT(issues, by_issue);
    return issues;
}
