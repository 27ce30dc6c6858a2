#include "import/conversion.h"

#include "base/units.h"

static void widen(int64_t start_ns, int64_t end_ns, int64_t *first_ns, int64_t *last_ns) {
    *first_ns = MIN(*first_ns, start_ns);
    *last_ns = MAX(*last_ns, end_ns);
}

static Status find_origin(Conversion *conversion, Error *error) {
    const Profile *profile = conversion->profile;
    int64_t first_ns = INT64_MAX;
    int64_t last_ns = INT64_MIN;
    for (int32_t i = 0; i < conversion->operators.count; i++)
        widen(conversion->operators.items[i].start_ns, conversion->operators.items[i].end_ns, &first_ns, &last_ns);
    for (int32_t i = 0; i < profile->works.count; i++)
        widen(profile->works.items[i].start_ns, profile->works.items[i].end_ns, &first_ns, &last_ns);
    if (first_ns > last_ns)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: has no operators and no GPU work; record some steps with torch.profiler, and save them with "
                    "export_chrome_trace",
                    profile->path);
    for (int32_t i = 0; i < conversion->boundaries_ns.count; i++)
        widen(conversion->boundaries_ns.items[i], conversion->boundaries_ns.items[i], &first_ns, &last_ns);
    for (int32_t i = 0; i < profile->calls.count; i++) {
        if (profile->calls.items[i].kind != ACTIVITY_WORK)
            widen(profile->calls.items[i].start_ns, profile->calls.items[i].end_ns, &first_ns, &last_ns);
    }
    if ((double)last_ns - (double)first_ns > MAX_TIME_NS)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: its events lie years apart, so some \"ts\" is wrong; export the profile again", profile->path);
    conversion->origin_ns = first_ns;
    return STATUS_OK;
}

static void describe_device(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    Rank *rank = conversion->rank;
    rank->device = names_intern(conversion->trace->names, rank->on_cpu ? "CPU" : "GPU");
    for (int32_t i = profile->gpus.count - 1; i >= 0 && !rank->on_cpu; i--) {
        if (profile->gpus.items[i].name == 0 || (i > 0 && profile->gpus.items[i].id != profile->gpu))
            continue;
        rank->device = conversion_keep(conversion, profile->gpus.items[i].name);
        rank->device_memory_bytes = profile->gpus.items[i].memory_bytes;
        break;
    }
}

static void remark_on_gaps(const Conversion *conversion) {
    const Profile *profile = conversion->profile;
    const Rank *rank = conversion->rank;
    if (rank->on_cpu && !conversion->captured)
        trace_remark(conversion->trace, "The profile has no GPU work, so the CPU is its device. If the job used a GPU, "
                                        "record it again with ProfilerActivity.CUDA.");
    if (profile->has_several_gpus)
        trace_remark(conversion->trace, "The profile shows several GPUs. They are simulated as the streams of one "
                                        "device, with the first one's memory; record a process for each GPU instead.");
    if (profile->untimed_works > 0)
        trace_remark(conversion->trace,
                     text_format(conversion->scratch,
                                 "The profiler lost the times of %d of %d kernels and copies (\"ts\" is 0). They are "
                                 "left out, so their time does not follow the GPU's speed; record fewer steps.",
                                 profile->untimed_works, profile->untimed_works + profile->works.count));
    if (profile->dropped_records > 0)
        trace_remark(conversion->trace,
                     text_format(conversion->scratch,
                                 "CUPTI dropped %lld records, so work is missing and the times are too short; record "
                                 "a shorter run.",
                                 (long long)profile->dropped_records));
    if (conversion->has_gloo && !rank->on_cpu)
        trace_remark(conversion->trace, "The gloo collectives of a GPU profile count as host time: they follow no "
                                        "link, and hold no other rank up.");
    if (conversion->is_compiled && conversion->execution)
        trace_remark(conversion->trace,
                     "torch.compile hides many tensors from the execution trace, so a memory policy can release fewer "
                     "and may recompute too few; record the model uncompiled to judge one.");
}

// Both views, with times and no tensors.
static Status build_views(Conversion *conversion, Error *error) {
    conversion->kept_names.count = conversion->profile->names->texts.count;
    conversion->kept_names.items = indices_new(conversion->scratch, conversion->kept_names.count);
    describe_device(conversion);
    launches_link(conversion);
    clock_skew_correct(conversion);
    checkpoints_hide_inputs(conversion);
    operators_find(conversion);
    steps_find(conversion);
    if (conversion->rank->on_cpu)
        gloo_adopt(conversion);
    if (conversion->captured)
        TRY(captured_label(conversion, error));
    TRY(find_origin(conversion, error));
    graph_ops_add(conversion);
    timeline_build(conversion);
    op_times_derive(conversion);
    return STATUS_OK;
}

Status profile_convert(Arena *arena, Profile *profile, Execution *execution, int32_t batch, Trace *trace,
                       Error *error) {
    Rank rank = {profile->rank, profile->world_size, .device_memory_bytes = UNKNOWN_BYTES,
                 .on_cpu = profile->works.count == 0, .memory = MEMORY_UNKNOWN};
    Conversion conversion = {arena, profile->arena, profile, execution, .trace = trace, .rank = &rank};
    TRY(build_views(&conversion, error));
    if (execution) {
        TRY(execution_join(&conversion, error));
        dataflow_follow(&conversion);
    }
    blocks_account(&conversion);
    gradients_find(&conversion);
    labels_name_kinds(&conversion);
    labels_number_layers(&conversion);
    tensors_emit(&conversion);
    remark_on_gaps(&conversion);
    rank.batch = batch ? batch : labels_guess_batch(&conversion);
    VEC_PUSH(arena, trace->ranks, rank);
    return STATUS_OK;
}

Status profile_time_capture(Arena *arena, Profile *profile, const Rank *captured, Trace *trace, Error *error) {
    Rank rank = *captured;
    rank.graph = (Graph){0};
    rank.timeline = (Timeline){0};
    rank.on_cpu = profile->works.count == 0;
    Conversion conversion = {arena, profile->arena, profile, .captured = captured, trace, &rank};
    TRY(build_views(&conversion, error));
    captured_join(&conversion);
    remark_on_gaps(&conversion);
    VEC_PUSH(arena, trace->ranks, rank);
    return STATUS_OK;
}
