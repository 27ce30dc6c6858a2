#include "result/perfetto.h"

#include <cJSON.h>
#include <inttypes.h>

#include "result/decision_name.h"
#include "result/utf8.h"

// Kernels' names can run to kilobytes of template arguments. In JSON a byte can become six, as in \u0001, and cJSON
// wants five to spare.
enum { NAME_BYTES = 4096, QUOTED_BYTES = 6 * NAME_BYTES + 8 };

typedef struct {
    int32_t first_thread; // Perfetto expects a thread's id to be unique over all processes
    int64_t allocated_bytes, reserved_bytes;
    bool has_slowdown, has_swaps[WAY_COUNT];
} DeviceTracks;

// Nothing is allocated after perfetto_new: some callbacks run inside a policy's Lua frames.
struct Perfetto {
    const Job *job;
    Output *output;
    FILE *stream;
    DeviceTracks *devices;
    int32_t run_process; // holds the track of steps
    char name[NAME_BYTES], quoted[QUOTED_BYTES];
};

// Process 0 is the kernel's idle task to Perfetto.
static int32_t process_of(int32_t device) {
    return device + 1;
}

// ---- Pieces of an event ----

// The inside of a JSON string. It lasts until the next call.
static const char *escaped(Perfetto *perfetto, const char *text) {
    utf8_copy(perfetto->name, sizeof perfetto->name, text);
    cJSON string = {.type = cJSON_String, .valuestring = perfetto->name};
    cJSON_PrintPreallocated(&string, perfetto->quoted, sizeof perfetto->quoted, false);
    char *end = perfetto->quoted + strlen(perfetto->quoted) - 1;
    *end = '\0';
    // Perfetto 52 refuses the whole file if a string ends in \\, so that backslash gets its other spelling.
    if (end[-1] == '\\')
        memcpy(end - 1, "u005c", sizeof "u005c");
    return perfetto->quoted + 1;
}

// The format counts in microseconds. Going through a double would lose nanoseconds in a long run.
static void put_time(FILE *stream, const char *key, int64_t time_ns) {
    fprintf(stream, ",\"%s\":%" PRId64 ".%03d", key, time_ns / 1000, (int)(time_ns % 1000));
}

static void open_event(FILE *stream, char type, int32_t process, int64_t time_ns) {
    fprintf(stream, ",\n{\"ph\":\"%c\",\"pid\":%d", type, process);
    put_time(stream, "ts", time_ns);
}

static void open_slice(FILE *stream, int32_t process, int32_t thread, int64_t start_ns, int64_t end_ns) {
    open_event(stream, 'X', process, start_ns);
    put_time(stream, "dur", end_ns - start_ns);
    fprintf(stream, ",\"tid\":%d", thread);
}

// ---- Tracks ----

static void put_thread(Perfetto *perfetto, int32_t process, int32_t thread, const char *name) {
    open_event(perfetto->stream, 'M', process, 0);
    fprintf(perfetto->stream, ",\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"name\":\"%s\"}}", thread,
            escaped(perfetto, name));
}

static void put_device(Perfetto *perfetto, int32_t device) {
    const Device *hardware = &perfetto->job->cluster->devices.items[device];
    open_event(perfetto->stream, 'M', process_of(device), 0);
    fprintf(perfetto->stream, ",\"name\":\"process_name\",\"args\":{\"name\":\"device %d (%s, node %d)\"}}", device,
            escaped(perfetto, gpu_label(hardware->gpu)), hardware->node);
    open_event(perfetto->stream, 'M', process_of(device), 0);
    fprintf(perfetto->stream, ",\"name\":\"process_sort_index\",\"args\":{\"sort_index\":%d}}", device + 1);
    const Program *program = perfetto->job->devices.items[device].program;
    for (int32_t lane = 0; lane < program->lanes.count; lane++)
        put_thread(perfetto, process_of(device), perfetto->devices[device].first_thread + lane,
                   program->lanes.items[lane].name);
}

Perfetto *perfetto_new(Arena *arena, const Job *job, Output *output) {
    Perfetto *perfetto = ARENA_NEW(arena, Perfetto, 1);
    perfetto->job = job;
    perfetto->output = output;
    perfetto->stream = output->stream;
    perfetto->devices = ARENA_NEW(arena, DeviceTracks, job->devices.count);
    perfetto->run_process = process_of(job->devices.count);
    fprintf(output->stream,
            "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
            "{\"ph\":\"M\",\"pid\":%d,\"ts\":0,\"name\":\"process_name\",\"args\":{\"name\":\"run\"}}",
            perfetto->run_process);
    put_thread(perfetto, perfetto->run_process, perfetto->run_process, "steps");
    for (int32_t device = 0, thread = perfetto->run_process + 1; device < job->devices.count; device++) {
        perfetto->devices[device].first_thread = thread;
        thread += job->devices.items[device].program->lanes.count + WAY_COUNT;
        put_device(perfetto, device);
    }
    return perfetto;
}

// ---- Events ----

static const char *category_of(const Span *span) {
    switch (span->task->kind) {
    case TASK_WAIT:
    case TASK_BARRIER:
        return "wait";
    case TASK_HOST:
        return "host";
    case TASK_COMPUTE:
        return span->recomputed ? "recompute" : "compute";
    case TASK_COPY_IN:
    case TASK_COPY_OUT:
        return "copy";
    case TASK_COLLECTIVE:
        return "collective";
    }
    return "";
}

static int64_t bytes_moved(const Job *job, const Task *task) {
    if (task->kind == TASK_COLLECTIVE)
        return job->collectives.items[task->collective].bytes;
    return task->kind == TASK_COPY_IN || task->kind == TASK_COPY_OUT ? task->bytes : UNKNOWN_BYTES;
}

static bool is_device_work(const Task *task) {
    return task->kind != TASK_WAIT && task->kind != TASK_BARRIER && task->kind != TASK_HOST;
}

static void put_span_arguments(const Perfetto *perfetto, const Span *span) {
    const Task *task = span->task;
    fprintf(perfetto->stream, ",\"args\":{\"step\":%d", span->step);
    if (is_device_work(task))
        fprintf(perfetto->stream, ",\"microbatch\":%d,\"phase\":\"%s\",\"layer\":%d", span->microbatch,
                PHASE_NAMES[task->phase], task->layer);
    int64_t bytes = bytes_moved(perfetto->job, task);
    if (bytes != UNKNOWN_BYTES)
        fprintf(perfetto->stream, ",\"bytes\":%" PRId64, bytes);
    fputs("}}", perfetto->stream);
}

// A copy stream gets its thread when it is first used.
static void put_swap(Perfetto *perfetto, const Span *span, int32_t process, int32_t thread) {
    Way way = span->task->kind == TASK_COPY_OUT ? WAY_OUT : WAY_IN;
    if (!perfetto->devices[span->device].has_swaps[way])
        put_thread(perfetto, process, thread, way == WAY_OUT ? "swap out" : "swap in");
    perfetto->devices[span->device].has_swaps[way] = true;
    open_slice(perfetto->stream, process, thread, span->start_ns, span->end_ns);
    fprintf(perfetto->stream, ",\"cat\":\"%s\",\"name\":\"%s\",\"args\":{\"step\":%d,\"bytes\":%" PRId64 "}}",
            way == WAY_OUT ? "swap_out" : "swap_in", escaped(perfetto, span->task->name), span->step,
            span->task->bytes);
}

static void write_span(void *context, const Span *span) {
    Perfetto *perfetto = context;
    if (span->end_ns == span->start_ns && !is_device_work(span->task))
        return;
    int32_t process = process_of(span->device);
    int32_t thread = perfetto->devices[span->device].first_thread + span->lane;
    if (span->lane >= perfetto->job->devices.items[span->device].program->lanes.count) {
        put_swap(perfetto, span, process, thread);
        return;
    }
    open_slice(perfetto->stream, process, thread, span->start_ns, span->end_ns);
    fprintf(perfetto->stream, ",\"cat\":\"%s\",\"name\":\"%s%s\"", category_of(span),
            escaped(perfetto, span->task->name), span->recomputed ? " (recomputed)" : "");
    put_span_arguments(perfetto, span);
    if (span->task->kind == TASK_COLLECTIVE && span->peers_ready_ns > span->start_ns) {
        open_slice(perfetto->stream, process, thread, span->start_ns, span->peers_ready_ns);
        fputs(",\"cat\":\"wait\",\"name\":\"waiting for peers\"}", perfetto->stream);
    }
}

// A trace that knows no memory stays at 0, and so gets no counter.
static void put_bytes(FILE *stream, int32_t device, int64_t time_ns, const char *name, int64_t *last, int64_t bytes) {
    if (*last == bytes)
        return;
    *last = bytes;
    open_event(stream, 'C', process_of(device), time_ns);
    fprintf(stream, ",\"name\":\"%s\",\"args\":{\"bytes\":%" PRId64 "}}", name, bytes);
}

static void write_memory(void *context, int32_t device, int64_t time_ns, int64_t allocated_bytes,
                         int64_t reserved_bytes) {
    Perfetto *perfetto = context;
    DeviceTracks *tracks = &perfetto->devices[device];
    put_bytes(perfetto->stream, device, time_ns, "memory", &tracks->allocated_bytes, allocated_bytes);
    if (perfetto->job->cluster->devices.items[device].gpu->allocator != ALLOCATOR_EXACT)
        put_bytes(perfetto->stream, device, time_ns, "reserved", &tracks->reserved_bytes, reserved_bytes);
}

static void put_slowdown(FILE *stream, int32_t device, int64_t time_ns, double slowdown) {
    open_event(stream, 'C', process_of(device), time_ns);
    fprintf(stream, ",\"name\":\"slowdown\",\"args\":{\"factor\":%.15g}}", slowdown);
}

static void write_slowdown(void *context, int32_t device, int64_t time_ns, double slowdown) {
    Perfetto *perfetto = context;
    if (!perfetto->devices[device].has_slowdown && time_ns > 0)
        put_slowdown(perfetto->stream, device, 0, 1);
    perfetto->devices[device].has_slowdown = true;
    put_slowdown(perfetto->stream, device, time_ns, slowdown);
}

static void write_decision(void *context, const Decision *decision) {
    Perfetto *perfetto = context;
    open_event(perfetto->stream, 'i', process_of(decision->device), decision->time_ns);
    fprintf(perfetto->stream, ",\"s\":\"p\",\"cat\":\"decision\",\"name\":\"%s\",\"args\":{\"tensor\":\"%s\"",
            decision_name(decision->kind), escaped(perfetto, decision->tensor->name));
    fprintf(perfetto->stream, ",\"bytes\":%" PRId64 ",\"op\":\"%s\",\"step\":%d}}", decision->tensor->bytes,
            escaped(perfetto, decision->op), decision->step);
}

Observer perfetto_observer(Perfetto *perfetto) {
    return (Observer){.context = perfetto,
                      .on_span = write_span,
                      .on_memory = write_memory,
                      .on_decision = write_decision,
                      .on_slowdown = write_slowdown};
}

Status perfetto_finish(Perfetto *perfetto, const Outcome *outcome, Error *error) {
    for (int32_t i = 0; i < outcome->steps.count; i++) {
        const StepOutcome *step = &outcome->steps.items[i];
        open_slice(perfetto->stream, perfetto->run_process, perfetto->run_process, step->start_ns, step->end_ns);
        fprintf(perfetto->stream, ",\"cat\":\"step\",\"name\":\"step %d\"}", i);
    }
    fputs("\n]}\n", perfetto->stream);
    return output_finish(perfetto->output, error);
}
