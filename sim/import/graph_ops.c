// The graph's operators. A recorded operator gives one that has its tensors and its first kernels, then one for each
// copy, collective, sync and further run of kernels inside it.
#include "import/conversion.h"

typedef struct {
    Conversion *conversion;
    int32_t main_stream; // the one that computes most
} Building;

static int32_t add_op(const Conversion *conversion, const Operator *source, Name name, OpKind kind) {
    Graph *graph = &conversion->rank->graph;
    VEC_PUSH(conversion->arena, graph->ops,
             (Op){conversion_keep(conversion, name), source->module, .kind = kind, .phase = source->phase,
                  .origin = ORIGIN_MEASURED, .step = source->step, .opaque = true, .transfer = NO_TRANSFER});
    return graph->ops.count - 1;
}

static void add_work(const Building *building, const Operator *source, DeviceWork *work) {
    const Conversion *conversion = building->conversion;
    Graph *graph = &conversion->rank->graph;
    int32_t stream = work->stream == building->main_stream ? 0 : work->stream + 1;
    OpKind kind = work->kind == ACTIVITY_COPY_IN      ? OP_COPY_IN
                  : work->kind == ACTIVITY_COPY_OUT   ? OP_COPY_OUT
                  : work->kind == ACTIVITY_COLLECTIVE ? OP_COLLECTIVE
                                                      : OP_COMPUTE;
    const Op *latest = &VEC_LAST(graph->ops);
    if (kind != OP_COMPUTE || latest->kind != OP_COMPUTE || latest->stream != stream) {
        add_op(conversion, source, work->name, kind);
        Op *op = &VEC_LAST(graph->ops);
        op->name = kind == OP_COMPUTE ? graph->ops.items[source->op].name : op->name;
        op->stream = stream;
        op->detached = stream > 0 && !conversion->rank->on_cpu;
        op->transfer = transfer_describe(conversion, work);
    }
    work->op = graph->ops.count - 1;
}

static void add_ops_of(const Building *building, int32_t index) {
    Conversion *conversion = building->conversion;
    const Profile *profile = conversion->profile;
    Operator *source = &conversion->operators.items[index];
    HostCall *calls = profile->calls.items;
    int32_t first_work = source->is_bare ? calls[source->first_call].first_work : NONE;
    if (!source->is_bare) {
        const HostSpan *span = &profile->spans.items[source->span];
        source->op = add_op(conversion, source, span->name, OP_COMPUTE);
        VEC_LAST(conversion->rank->graph.ops).shapes = conversion_keep(conversion, span->shapes);
        VEC_LAST(conversion->rank->graph.ops).dtype = conversion_keep(conversion, span->dtype);
        if (source->gloo_work != NONE)
            add_work(building, source, &profile->works.items[source->gloo_work]);
    } else if (first_work != NONE) {
        bool is_single = profile->works.items[first_work].next_of_call == NONE;
        source->op =
            add_op(conversion, source,
                   is_single ? profile->works.items[first_work].name : calls[source->first_call].name, OP_COMPUTE);
    }
    for (int32_t call = source->first_call; call < source->first_call + source->call_count; call++) {
        for (int32_t work = calls[call].first_work; work != NONE; work = profile->works.items[work].next_of_call)
            add_work(building, source, &profile->works.items[work]);
        ActivityKind kind = calls[call].kind;
        bool waits = kind != ACTIVITY_LAUNCH && kind != ACTIVITY_EVENT_RECORD && kind != ACTIVITY_STREAM_WAIT;
        calls[call].op = waits ? add_op(conversion, source, calls[call].name, OP_SYNC) : source->op;
    }
}

static int32_t busiest_stream(const Conversion *conversion) {
    const Profile *profile = conversion->profile;
    double *busy_ns = ARENA_NEW(conversion->scratch, double, profile->streams.count);
    int32_t busiest = NONE;
    for (int32_t i = 0; i < profile->works.count; i++) {
        const DeviceWork *work = &profile->works.items[i];
        if (work->kind != ACTIVITY_KERNEL)
            continue;
        busy_ns[work->stream] += (double)(work->end_ns - work->start_ns);
        busiest = busiest == NONE || busy_ns[work->stream] > busy_ns[busiest] ? work->stream : busiest;
    }
    return busiest;
}

// Each step ends with an operator that holds the host's time after the last real one.
void graph_ops_add(Conversion *conversion) {
    const Building building = {conversion, busiest_stream(conversion)};
    Name rest = names_intern(conversion->profile->names, "the rest of the step");
    const Operator *operators = conversion->operators.items;
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        if (operators[i].step == NONE)
            continue;
        add_ops_of(&building, i);
        if (i + 1 < conversion->operators.count && operators[i + 1].step == operators[i].step)
            continue;
        Operator last = operators[i];
        last.phase = last.phase == PHASE_BACKWARD ? PHASE_UPDATE : last.phase;
        add_op(conversion, &last, rest, OP_COMPUTE);
    }
}
