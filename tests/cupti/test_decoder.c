// Hand-built buffers, walked by the real libcupti. Times are microseconds after the file's base.
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json.h"
#include "cupti/decoder.h"
#include "import/import.h"
#include "support/support.h"
#include "trace/facts.h"

#define BASE_NS UINT64_C(1800000000000000000)
#define AT(us) (BASE_NS + (uint64_t)(us)*1000)
#define KIND(name) .kind = CUPTI_ACTIVITY_KIND_##name
#define RUNTIME(name) CUPTI_RUNTIME_TRACE_CBID_##name
#define MEMORY(name) CUPTI_ACTIVITY_MEMORY_KIND_##name
#define SYNC(name) CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_##name
#define ADD(tape, Type, ...) add(tape, &(Type){__VA_ARGS__}, sizeof(Type))
#define PLACE(stream, correlation)                                                                                     \
    .deviceId = GPU, .contextId = CONTEXT, .streamId = (stream), .correlationId = (correlation)

enum { GPU = 2, CONTEXT = 5, PROCESS = 40, THREAD = 41, EVENT = 3 };

typedef struct {
    Cupti cupti;
    Decoder *decoder;
    const char *path;
    size_t used;
    _Alignas(8) uint8_t buffer[1 << 14];
} Tape;

static Tape *tape_new(Arena *arena) {
    Tape *tape = arena_alloc(arena, 1, sizeof *tape);
    assert_null(binding_load(&tape->cupti));
    tape->path = scratch_path(arena, "a.cupti.json");
    tape->decoder = decoder_new(&tape->cupti, tape->path, BASE_NS);
    assert_non_null(tape->decoder);
    return tape;
}

// The size that this libcupti gives a kind: its stride through a buffer in which every word is that kind.
static size_t record_size(const Tape *tape, CUpti_ActivityKind kind) {
    uint64_t words[128];
    for (int32_t i = 0; i < LENGTH(words); i++)
        words[i] = kind;
    CUpti_Activity *record = NULL;
    for (int i = 0; i < 2; i++)
        assert_int_equal(tape->cupti.ActivityGetNextRecord((uint8_t *)words, sizeof words, &record), CUPTI_SUCCESS);
    return (size_t)((uint8_t *)record - (uint8_t *)words);
}

static void add(Tape *tape, const void *record, size_t size) {
    size_t stride = record_size(tape, ((const CUpti_Activity *)record)->kind);
    assert_in_range(stride, size, sizeof tape->buffer - tape->used);
    memcpy(tape->buffer + tape->used, record, size);
    tape->used += stride;
}

static void deliver(Tape *tape) {
    decoder_add_buffer(tape->decoder, tape->buffer, tape->used);
    memset(tape->buffer, 0, sizeof tape->buffer);
    tape->used = 0;
}

// The file's text, with ' for ", once it is known to be JSON.
static const char *finish(Arena *arena, Tape *tape, Error *error) {
    deliver(tape);
    assert_int_equal(access(tape->path, F_OK), -1);
    assert_int_equal(decoder_finish(tape->decoder, NULL), 0);
    char *text = NULL;
    size_t size = 0;
    cJSON *json = NULL;
    ASSERT_OK(file_read(arena, tape->path, 1 << 20, &text, &size, error));
    ASSERT_OK(json_parse(arena, tape->path, text, size, &json, error));
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    return text;
}

static void add_call(Tape *tape, CUpti_CallbackId call, uint32_t correlation, int start, int end) {
    ADD(tape, CallRecord, KIND(RUNTIME), .cbid = call, .start = AT(start), .end = AT(end), .processId = PROCESS,
        .threadId = THREAD, .correlationId = correlation);
}

static void add_kernel(Tape *tape, const char *name, uint32_t stream, uint32_t correlation, int start, int end) {
    ADD(tape, KernelRecord, KIND(CONCURRENT_KERNEL), PLACE(stream, correlation), .start = AT(start), .end = AT(end),
        .name = name);
}

static void add_event(Tape *tape, uint32_t event, uint32_t stream, uint32_t correlation) {
    ADD(tape, EventRecord, KIND(CUDA_EVENT), .contextId = CONTEXT, .streamId = stream, .correlationId = correlation,
        .eventId = event);
}

static void add_sync(Tape *tape, CUpti_ActivitySynchronizationType type, uint32_t stream, uint32_t correlation,
                     int start, int end) {
    ADD(tape, SyncRecord, KIND(SYNCHRONIZATION), .type = type, .start = AT(start), .end = AT(end), .contextId = CONTEXT,
        .streamId = stream, .correlationId = correlation, .cudaEventId = EVENT);
}

// With no name, the end of a range.
static void add_marker(Tape *tape, uint32_t id, const char *name, int time) {
    ADD(tape, MarkerRecord, KIND(MARKER), .timestamp = AT(time), .id = id, .name = name,
        .flags = name ? CUPTI_ACTIVITY_FLAG_MARKER_START : CUPTI_ACTIVITY_FLAG_MARKER_END,
        .objectId.pt = {PROCESS, THREAD});
}

// Negative bytes are released.
static void add_memory(Tape *tape, CUpti_ActivityMemoryKind kind, uint64_t address, int64_t bytes, int time) {
    ADD(tape, MemoryRecord, KIND(MEMORY2), .memoryKind = kind, .address = address, .timestamp = AT(time),
        .bytes = (uint64_t)(bytes < 0 ? -bytes : bytes), .deviceId = GPU, .processId = PROCESS,
        .memoryOperationType =
            bytes < 0 ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION);
}

TEST(writes_device_work) {
    Tape *tape = tape_new(arena);
    ADD(tape, KernelRecord, KIND(CONCURRENT_KERNEL), PLACE(7, 11), .start = AT(10) + 1, .end = AT(12) + 31,
        .name = "_Z5scalePfi", .gridX = 1, .gridY = 2, .gridZ = 3, .blockX = 4, .blockY = 5, .blockZ = 6);
    add_kernel(tape, "_Z5scalePfi", 7, 12, 13, 14);
    add_kernel(tape, "f", 7, 13, 14, 15);
    ADD(tape, CopyRecord, KIND(MEMCPY), PLACE(8, 14), .start = AT(20), .end = AT(21), .bytes = 5000000000,
        .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, .srcKind = MEMORY(PAGEABLE), .dstKind = MEMORY(DEVICE));
    ADD(tape, PeerCopyRecord, KIND(MEMCPY2), PLACE(8, 15), .start = AT(22), .end = AT(23), .bytes = 64,
        .srcDeviceId = 9, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, .srcKind = MEMORY(DEVICE),
        .dstKind = MEMORY(DEVICE));
    ADD(tape, MemsetRecord, KIND(MEMSET), PLACE(8, 16), .start = AT(24), .end = AT(25), .bytes = 32,
        .memoryKind = MEMORY(DEVICE));
    const char *text = finish(arena, tape, error);
    ASSERT_CONTAINS(text,
                    "{'baseTimeNanoseconds':1800000000000000000,'traceEvents':[\n"
                    "{'ph':'X','cat':'kernel','name':'scale(float*, int)','pid':2,'tid':7,'ts':10.001,'dur':2.030,"
                    "'args':{'device':2,'stream':7,'correlation':11,'grid':[1,2,3],'block':[4,5,6]}},\n");
    ASSERT_CONTAINS(text, "'name':'scale(float*, int)','pid':2,'tid':7,'ts':13.000");
    ASSERT_CONTAINS(text, "'name':'f',");
    ASSERT_CONTAINS(text, "'cat':'gpu_memcpy','name':'Memcpy HtoD (Pageable -> Device)'");
    ASSERT_CONTAINS(text, "'correlation':14,'bytes':5000000000}");
    ASSERT_CONTAINS(text, "'Memcpy PtoP (Device -> Device)'");
    ASSERT_CONTAINS(text, "'correlation':15,'bytes':64}");
    ASSERT_CONTAINS(text, "'cat':'gpu_memset','name':'Memset (Device)'");
    ASSERT_CONTAINS(text, "'correlation':16,'bytes':32}");
    ASSERT_CONTAINS(text, "'dropped':0,'error':''}}");
}

TEST(writes_calls_and_our_own_external_ids) {
    Tape *tape = tape_new(arena);
    add_call(tape, RUNTIME(cudaLaunchKernel_ptsz_v7000), 1, 1, 3);
    add_call(tape, RUNTIME(cudaMemcpy_ptds_v7000), 2, 4, 5);
    ADD(tape, CallRecord, KIND(DRIVER), .cbid = CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2, .start = AT(6), .end = AT(7));
    ADD(tape, CallRecord, KIND(RUNTIME), .cbid = RUNTIME(cudaEventSynchronize_v3020), .start = AT(8));
    ADD(tape, ExternalRecord, KIND(EXTERNAL_CORRELATION), .externalKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2,
        .externalId = 1234567890123, .correlationId = 1);
    ADD(tape, ExternalRecord, KIND(EXTERNAL_CORRELATION), .externalKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0,
        .externalId = 77, .correlationId = 1);
    const char *text = finish(arena, tape, error);
    ASSERT_CONTAINS(text, "'cat':'cuda_runtime','name':'cudaLaunchKernel','pid':40,'tid':41,'ts':1.000,'dur':2.000,"
                          "'args':{'correlation':1}}");
    ASSERT_CONTAINS(text, "'name':'cudaMemcpy',");
    ASSERT_CONTAINS(text, "'cat':'cuda_driver','name':'cuMemFree_v2'");
    ASSERT_CONTAINS(text, "{'ph':'i','cat':'external_correlation','name':'external'");
    ASSERT_CONTAINS(text, "'args':{'correlation':1,'id':1234567890123}}");
    assert_null(strstr(text, "'id':77"));
    assert_null(strstr(text, "cudaEventSynchronize"));
}

TEST(a_wait_is_for_the_last_recording_of_its_event_in_any_buffer) {
    Tape *tape = tape_new(arena);
    add_sync(tape, SYNC(STREAM_WAIT_EVENT), 9, 5, 1, 2);
    add_sync(tape, SYNC(STREAM_WAIT_EVENT), 9, 25, 3, 4);
    add_sync(tape, SYNC(EVENT_SYNCHRONIZE), UINT32_MAX, 35, 5, 6);
    add_event(tape, EVENT, 8, 30);
    deliver(tape);
    add_event(tape, EVENT, 7, 20);
    add_event(tape, EVENT, 6, 10);
    add_event(tape, EVENT - 1, 6, 2);
    add_event(tape, EVENT + 1, 6, 22);
    ADD(tape, ContextRecord, KIND(CONTEXT), .contextId = CONTEXT, .deviceId = GPU);
    const char *text = finish(arena, tape, error);
    ASSERT_CONTAINS(text, ":5,'device':2,'stream':9,'wait_on_stream':-1,'wait_on_cuda_event_record_corr_id':-1}");
    ASSERT_CONTAINS(text, ":25,'device':2,'stream':9,'wait_on_stream':7,'wait_on_cuda_event_record_corr_id':20}");
    ASSERT_CONTAINS(text, ":35,'device':2,'stream':-1,'wait_on_stream':8,'wait_on_cuda_event_record_corr_id':30}");
}

TEST(ranges_are_paired_and_steps_are_numbered) {
    static const char *const NAMES[][2] = {
        {"step", "ProfilerStep#0"},         {"stepper", "stepper"},
        {"Iteration 12", "ProfilerStep#1"}, {"STEP_3", "ProfilerStep#2"},
        {"a\"b\\c\n", "a\\'b\\\\c\\u000a"}, {"\xc3\xa9 \xe9 \xed\xa0\x80", "\xc3\xa9 \\ufffd \\ufffd\\ufffd\\ufffd"}};
    Tape *tape = tape_new(arena);
    for (int32_t i = 0; i < LENGTH(NAMES); i++)
        add_marker(tape, (uint32_t)i + 2, NULL, 10 * i + 5);
    add_marker(tape, 1, NULL, 1);
    deliver(tape);
    for (int32_t i = 0; i < LENGTH(NAMES); i++)
        add_marker(tape, (uint32_t)i + 2, NAMES[i][0], 10 * i);
    add_marker(tape, 99, "unfinished", 99);
    const char *text = finish(arena, tape, error);
    for (int32_t i = 0; i < LENGTH(NAMES); i++)
        ASSERT_CONTAINS(text, text_format(arena, "'user_annotation','name':'%s','pid':40,'tid':41,'ts':%d.000,'dur':5.",
                                          NAMES[i][1], 10 * i));
    assert_null(strstr(text, "unfinished"));
}

TEST(memory_is_summed_in_order_of_time) {
    Tape *tape = tape_new(arena);
    add_memory(tape, MEMORY(DEVICE), 1000, -100, 5);
    add_memory(tape, MEMORY(DEVICE), 2000, 30, 4);
    deliver(tape);
    add_memory(tape, MEMORY(DEVICE), 1000, 100, 1);
    add_memory(tape, MEMORY(PINNED), 3000, 500, 2);
    add_memory(tape, MEMORY(DEVICE), 4000, -70, 3);
    const char *text = finish(arena, tape, error);
    ASSERT_CONTAINS(text, "'Addr':1000,'Bytes':100,'Total Allocated':100,'Device Type':1,'Device Id':2}");
    ASSERT_CONTAINS(text, "'Addr':2000,'Bytes':30,'Total Allocated':130,");
    ASSERT_CONTAINS(text, "'Addr':1000,'Bytes':-100,'Total Allocated':30,");
    assert_null(strstr(text, "'Addr':3000"));
    assert_null(strstr(text, "'Addr':4000"));
}

TEST(counts_what_is_lost) {
    Tape *tape = tape_new(arena);
    decoder_add_dropped(tape->decoder, 10);
    decoder_add_dropped(tape->decoder, 20);
    ADD(tape, KernelRecord, KIND(CONCURRENT_KERNEL), .name = "lost, no times");
    ADD(tape, KernelRecord, KIND(CONCURRENT_KERNEL), .name = "lost, not ended", .start = AT(1));
    ADD(tape, KernelRecord, KIND(CONCURRENT_KERNEL), .name = "lost, in cycles", .start = 7000, .end = 9000);
    // Room that was taken for a record and never filled.
    tape->used += 64;
    const char *text = finish(arena, tape, error);
    ASSERT_CONTAINS(text, "'dropped':34,");
    assert_null(strstr(text, "lost"));
}

// Stream 7 runs from 10 to 40, and stream 8 waits for that, then runs from 40 to 60 and from 70 to 75.
static void add_step(Tape *tape, uint32_t step) {
    int t = 100 + 100 * (int)step;
    uint32_t c = 10 * step;
    add_marker(tape, step, "step", t);
    add_call(tape, RUNTIME(cudaLaunchKernel_v7000), c + 1, t + 1, t + 3);
    add_kernel(tape, "first", 7, c + 1, t + 10, t + 40);
    add_call(tape, RUNTIME(cudaEventRecord_v3020), c + 2, t + 4, t + 5);
    add_event(tape, EVENT, 7, c + 2);
    add_call(tape, RUNTIME(cudaStreamWaitEvent_v3020), c + 3, t + 6, t + 7);
    add_sync(tape, SYNC(STREAM_WAIT_EVENT), 8, c + 3, t + 6, t + 7);
    add_call(tape, RUNTIME(cudaLaunchKernel_v7000), c + 4, t + 8, t + 9);
    add_kernel(tape, "second", 8, c + 4, t + 40, t + 60);
    add_call(tape, RUNTIME(cudaMemcpyAsync_v3020), c + 5, t + 65, t + 66);
    ADD(tape, CopyRecord, KIND(MEMCPY), PLACE(8, c + 5), .start = AT(t + 70), .end = AT(t + 75), .bytes = 64,
        .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, .srcKind = MEMORY(DEVICE), .dstKind = MEMORY(PINNED));
    add_call(tape, RUNTIME(cudaDeviceSynchronize_v3020), c + 6, t + 67, t + 80);
    add_sync(tape, SYNC(CONTEXT_SYNCHRONIZE), UINT32_MAX, c + 6, t + 67, t + 80);
    add_marker(tape, step, NULL, t + 100);
}

TEST(the_file_imports) {
    Tape *tape = tape_new(arena);
    ADD(tape, DeviceRecord, KIND(DEVICE), .id = GPU, .name = "GPU", .globalMemorySize = 80000000000,
        .isCudaVisible = 1);
    ADD(tape, DeviceRecord, KIND(DEVICE), .id = GPU, .name = "hidden");
    add_memory(tape, MEMORY(DEVICE), 1 << 20, 4096, 50);
    add_memory(tape, MEMORY(DEVICE), 2 << 20, 1024, 60);
    add_step(tape, 0);
    add_step(tape, 1);
    add_memory(tape, MEMORY(DEVICE), 1 << 20, -4096, 310);
    add_memory(tape, MEMORY(DEVICE), 2 << 20, -1024, 320);
    finish(arena, tape, error);

    TextVec paths = {0};
    VEC_PUSH(arena, paths, tape->path);
    Trace *trace = trace_new(arena);
    ASSERT_OK(import_files(arena, paths, 0, trace, error));
    const Rank *rank = &trace->ranks.items[0];
    RankFacts facts = rank_facts(arena, rank);
    assert_int_equal(facts.kernels, 4);
    assert_int_equal(facts.copies, 2);
    assert_int_equal(facts.busy_ns, 2 * (30 + 20 + 5) * 1000);
    assert_int_equal(facts.steps, 2);
    assert_int_equal(facts.steps_ns, 200000);
    assert_string_equal(names_text(trace->names, rank->device), "GPU");
    assert_int_equal(rank->device_memory_bytes, 80000000000);

    int32_t waits = 0;
    const Activity *activities = rank->timeline.activities.items;
    for (const Activity *wait = activities; wait < activities + rank->timeline.activities.count; wait++) {
        if (wait->kind != ACTIVITY_STREAM_WAIT)
            continue;
        waits++;
        assert_int_not_equal(wait->call, NONE);
        const Activity *record = &activities[wait->call];
        assert_int_equal(wait->start_ns - record->start_ns, 2000);
        assert_string_equal(names_text(trace->names, rank->timeline.tracks.items[wait->stream].name), "stream 8");
        assert_string_equal(names_text(trace->names, rank->timeline.tracks.items[record->stream].name), "stream 7");
    }
    assert_int_equal(waits, 2);

    // Both blocks live through the step, so its peak is their sum.
    int64_t peak_bytes = 0;
    for (int32_t i = 0; i < rank->graph.tensors.count; i++)
        peak_bytes += rank->graph.tensors.items[i].step == 1 ? rank->graph.tensors.items[i].bytes : 0;
    assert_int_equal(peak_bytes, 4096 + 1024);
}

int main(void) {
    Cupti cupti;
    const char *name = NULL;
    // CUPTI 13.5 is one.
    if (!binding_load(&cupti) && cupti.GetCallbackName(CUPTI_CB_DOMAIN_RUNTIME_API, 1, &name) != CUPTI_SUCCESS)
        return puts("[  SKIPPED ] this libcupti does not answer without a driver:") < 0;
    return RUN_TESTS(cmocka_unit_test(writes_device_work), cmocka_unit_test(writes_calls_and_our_own_external_ids),
                     cmocka_unit_test(a_wait_is_for_the_last_recording_of_its_event_in_any_buffer),
                     cmocka_unit_test(ranges_are_paired_and_steps_are_numbered),
                     cmocka_unit_test(memory_is_summed_in_order_of_time), cmocka_unit_test(counts_what_is_lost),
                     cmocka_unit_test(the_file_imports));
}
