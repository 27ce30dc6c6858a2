// Which call launched each piece of device work.
#include "import/conversion.h"
#include "import/vocabulary.h"

// Outer ones first.
static int spans_by_nesting(const void *first, const void *second) {
    const HostSpan *a = first;
    const HostSpan *b = second;
    if (a->thread != b->thread || a->start_ns != b->start_ns)
        return a->thread != b->thread ? COMPARE(a->thread, b->thread) : COMPARE(a->start_ns, b->start_ns);
    return a->end_ns != b->end_ns ? COMPARE(b->end_ns, a->end_ns) : COMPARE(a->order, b->order);
}

static int calls_by_correlation(const void *first, const void *second) {
    const HostCall *a = first;
    const HostCall *b = second;
    if (a->correlation != b->correlation || a->start_ns != b->start_ns)
        return a->correlation != b->correlation ? COMPARE(a->correlation, b->correlation)
                                                : COMPARE(a->start_ns, b->start_ns);
    return a->end_ns != b->end_ns ? COMPARE(b->end_ns, a->end_ns) : COMPARE(a->name, b->name);
}

static int calls_by_thread(const void *first, const void *second) {
    const HostCall *a = first;
    const HostCall *b = second;
    if (a->thread != b->thread)
        return COMPARE(a->thread, b->thread);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : calls_by_correlation(a, b);
}

static int works_by_stream(const void *first, const void *second) {
    const DeviceWork *a = first;
    const DeviceWork *b = second;
    if (a->stream != b->stream || a->start_ns != b->start_ns)
        return a->stream != b->stream ? COMPARE(a->stream, b->stream) : COMPARE(a->start_ns, b->start_ns);
    return a->correlation != b->correlation ? COMPARE(a->correlation, b->correlation) : COMPARE(a->order, b->order);
}

typedef struct {
    int64_t start_ns;
    int32_t work;
} WorkStart;

static int by_work_start(const void *first, const void *second) {
    const WorkStart *a = first;
    const WorkStart *b = second;
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : COMPARE(a->work, b->work);
}

// Some versions give a thread one id in its operators and another in its calls. The operator that a call names, and
// lies inside, then tells which thread it is.
static void merge_thread_aliases(const Conversion *conversion) {
    Profile *profile = conversion->profile;
    int32_t *true_thread = indices_new(conversion->scratch, profile->threads.count);
    for (int32_t i = 0; i < profile->spans.count; i++)
        true_thread[profile->spans.items[i].thread] = profile->spans.items[i].thread;
    Arena *scratch = arena_child_new(conversion->scratch);
    IdMap call_by_id = {0};
    for (int32_t i = 0; i < profile->calls.count; i++) {
        if (true_thread[profile->calls.items[i].thread] == NONE && profile->calls.items[i].external_id > 0)
            idmap_put(scratch, &call_by_id, profile->calls.items[i].external_id, i);
    }
    for (int32_t i = 0; i < profile->spans.count; i++) {
        const HostSpan *span = &profile->spans.items[i];
        int32_t index = idmap_get(&call_by_id, span->external_id);
        const HostCall *call = index == NONE ? NULL : &profile->calls.items[index];
        if (call && call->start_ns >= span->start_ns && call->end_ns <= span->end_ns)
            true_thread[call->thread] = span->thread;
    }
    for (int32_t i = 0; i < profile->calls.count; i++) {
        HostCall *call = &profile->calls.items[i];
        call->thread = true_thread[call->thread] == NONE ? call->thread : true_thread[call->thread];
    }
    arena_child_free(scratch);
}

// How many of the first `count` calls, which are in order of correlation, have a lower one.
static int32_t calls_below(const Profile *profile, int32_t count, int64_t correlation) {
    int32_t low = 0;
    while (low < count) {
        int32_t middle = low + (count - low) / 2;
        if (profile->calls.items[middle].correlation < correlation)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

// Profilers have missed whole kinds of launch call. Correlations count calls, so a missed one came just after the
// recorded call before it. Watchdog threads poll all the time, and say nothing of where the launching thread was.
static void guess_launch(Profile *profile, int32_t recorded, int32_t before, const DeviceWork *work) {
    enum { MOST_SKIPPED = 64 };
    for (int32_t i = before - 1; i >= MAX(0, before - MOST_SKIPPED) && before < recorded; i--) {
        HostCall call = profile->calls.items[i];
        if (text_contains(profile_text(profile, call.name), "EventQuery") || call.correlation < 0)
            continue;
        if (call.end_ns <= work->start_ns)
            VEC_PUSH(profile->arena, profile->calls,
                     (HostCall){call.end_ns, call.end_ns, work->correlation, call.thread,
                                names_intern(profile->names, "unrecorded launch"), NONE, ACTIVITY_LAUNCH, NONE, NONE,
                                NONE, NONE, true});
        return;
    }
}

static void classify_calls(const Profile *profile) {
    int32_t *kind_of_name = indices_new(profile->arena, profile->names->texts.count);
    for (int32_t i = 0; i < profile->calls.count; i++) {
        HostCall *call = &profile->calls.items[i];
        if (kind_of_name[call->name] == NONE)
            kind_of_name[call->name] = (int32_t)call_kind(profile_text(profile, call->name));
        call->kind = (ActivityKind)kind_of_name[call->name];
    }
}

static void mark_launches(Profile *profile) {
    VEC_SORT(profile->calls, calls_by_correlation);
    int32_t recorded = profile->calls.count;
    for (const DeviceWork *work = profile->works.items; work && work < profile->works.items + profile->works.count;
         work++) {
        int32_t index = calls_below(profile, recorded, work->correlation);
        if (work->correlation <= 0)
            continue;
        if (index == recorded || profile->calls.items[index].correlation != work->correlation) {
            guess_launch(profile, recorded, index, work);
            continue;
        }
        HostCall *call = &profile->calls.items[index];
        bool crosses_host = activity_crosses_host(work->kind);
        bool blocks = crosses_host && copy_blocks(profile_text(profile, call->name), profile_text(profile, work->name));
        // ROCm labels a copy of host memory as one on the device, or does it with a kernel.
        blocks |= call->kind == ACTIVITY_STREAM_SYNC;
        call->kind = blocks || call->kind == ACTIVITY_BLOCKING_LAUNCH ? ACTIVITY_BLOCKING_LAUNCH : ACTIVITY_LAUNCH;
    }
}

// With CUDA_LAUNCH_BLOCKING, each launch lasts until its kernel ends. Only long kernels can show that.
static void detect_blocking_launches(const Conversion *conversion) {
    enum { LONG_KERNEL_NS = 50000, FEWEST_KERNELS = 3 };
    const Profile *profile = conversion->profile;
    int32_t long_kernels = 0;
    int32_t enclosed = 0;
    for (int32_t i = 0; i < profile->works.count; i++) {
        const DeviceWork *work = &profile->works.items[i];
        if (work->kind != ACTIVITY_KERNEL || work->call == NONE || work->end_ns - work->start_ns < LONG_KERNEL_NS)
            continue;
        const HostCall *call = &profile->calls.items[work->call];
        long_kernels++;
        enclosed += call->start_ns <= work->start_ns && work->end_ns <= call->end_ns &&
                    profile->works.items[call->first_work].next_of_call == NONE;
    }
    if (enclosed < FEWEST_KERNELS || enclosed < long_kernels - long_kernels / 10)
        return;
    for (int32_t i = 0; i < profile->calls.count; i++) {
        HostCall *call = &profile->calls.items[i];
        call->kind = call->kind == ACTIVITY_LAUNCH && !call->is_guessed ? ACTIVITY_BLOCKING_LAUNCH : call->kind;
    }
    trace_remark(conversion->trace, "Each launch waits for its kernel, as with CUDA_LAUNCH_BLOCKING=1, and does so in "
                                    "the simulation too. A job without that setting is faster.");
}

// With no launch at all, nothing says which operator or step a kernel belongs to.
static void forget_host(const Conversion *conversion) {
    conversion->profile->spans.count = conversion->profile->calls.count = 0;
    trace_remark(conversion->trace, "The profile shows no launches, so all of it counts as one step, and the pauses "
                                    "between its kernels stay as recorded.");
}

void launches_link(Conversion *conversion) {
    Profile *profile = conversion->profile;
    VEC_SORT(profile->spans, spans_by_nesting);
    merge_thread_aliases(conversion);
    classify_calls(profile);
    mark_launches(profile);
    int32_t kept = 0;
    for (int32_t i = 0; i < profile->calls.count && !conversion->rank->on_cpu; i++) {
        if (profile->calls.items[i].kind != ACTIVITY_WORK)
            profile->calls.items[kept++] = profile->calls.items[i];
    }
    profile->calls.count = kept;
    VEC_SORT(profile->calls, calls_by_thread);
    VEC_SORT(profile->works, works_by_stream);
    Arena *scratch = arena_child_new(conversion->scratch);
    IdMap launch_by_correlation = {0};
    for (int32_t i = 0; i < profile->calls.count; i++) {
        const HostCall *call = &profile->calls.items[i];
        if (call->kind == ACTIVITY_LAUNCH || call->kind == ACTIVITY_BLOCKING_LAUNCH)
            idmap_put(scratch, &launch_by_correlation, call->correlation, i);
    }
    VEC(WorkStart) starts = {0};
    for (int32_t i = 0; i < profile->works.count; i++) {
        DeviceWork *work = &profile->works.items[i];
        work->call = idmap_get(&launch_by_correlation, work->correlation);
        if (work->call != NONE)
            VEC_PUSH(scratch, starts, (WorkStart){work->start_ns, i});
    }
    // A CUDA graph's work is on several streams, and is listed in order of start.
    VEC_SORT(starts, by_work_start);
    for (int32_t i = starts.count - 1; i >= 0; i--) {
        DeviceWork *work = &profile->works.items[starts.items[i].work];
        work->next_of_call = profile->calls.items[work->call].first_work;
        profile->calls.items[work->call].first_work = starts.items[i].work;
    }
    if (starts.count == 0 && !conversion->rank->on_cpu)
        forget_host(conversion);
    arena_child_free(scratch);
    detect_blocking_launches(conversion);
}
