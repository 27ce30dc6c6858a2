#include "trace/issue_order.h"

static int by_call(const Issue *a, const Issue *b) {
    return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns) : COMPARE(a->call, b->call);
}

static int by_issue(const void *first, const void *second) {
    const Issue *a = first;
    const Issue *b = second;
    int order = by_call(a, b);
    return order ? order : a->kind != b->kind ? COMPARE(a->kind, b->kind) : COMPARE(a->activity, b->activity);
}

// Negative if no launch was recorded at all.
static int64_t first_launched_start_ns(const Timeline *timeline) {
    int64_t first_ns = NONE;
    for (int32_t i = 0; i < timeline->activities.count; i++) {
        const Activity *activity = &timeline->activities.items[i];
        if (activity_on_device(activity->kind) && activity->call != NONE)
            first_ns = first_ns == NONE ? activity->start_ns : MIN(first_ns, activity->start_ns);
    }
    return first_ns;
}

IssueVec issue_order(Arena *arena, const Timeline *timeline) {
    const Activity *activities = timeline->activities.items;
    int64_t first_launched_ns = first_launched_start_ns(timeline);
    int32_t *next_on_track = indices_new(arena, timeline->tracks.count);
    IssueVec issues = {0};
    for (int32_t i = timeline->activities.count - 1; i >= 0; i--) {
        const Activity *activity = &activities[i];
        if (!activity_on_device(activity->kind)) {
            VEC_PUSH(arena, issues, (Issue){activity->start_ns, i, ISSUE_CALL, i});
            if (activity->kind == ACTIVITY_BLOCKING_LAUNCH)
                VEC_PUSH(arena, issues, (Issue){activity->start_ns, i, ISSUE_RETURN, i});
            continue;
        }
        Issue issue = {activity->start_ns < first_launched_ns ? -1 : activity->start_ns, INT32_MAX, ISSUE_DEVICE_WORK,
                       i};
        if (activity->call != NONE)
            issue = (Issue){activities[activity->call].start_ns, activity->call, ISSUE_DEVICE_WORK, i};
        // What ran first on a stream was issued first, whatever the calls' times say.
        int32_t next = next_on_track[activity->track];
        if (next != NONE && by_call(&issues.items[next], &issue) < 0)
            issue = (Issue){issues.items[next].time_ns, issues.items[next].call, ISSUE_DEVICE_WORK, i};
        next_on_track[activity->track] = issues.count;
        VEC_PUSH(arena, issues, issue);
    }
    VEC_SORT(issues, by_issue);
    return issues;
}
