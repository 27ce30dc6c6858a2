#include "cupti/held.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static bool list_add(List *list, const void *item, size_t size) {
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 16;
        void *items = realloc(list->items, capacity * size);
        if (!items)
            return false;
        *list = (List){items, list->count, capacity};
    }
    memcpy((char *)list->items + list->count++ * size, item, size);
    return true;
}

static void list_sort(List *list, size_t size, int (*compare)(const void *, const void *)) {
    if (list->count > 0)
        qsort(list->items, list->count, size, compare);
}

// Devices and contexts

static const ContextRecord *find_context(const Held *held, uint32_t id) {
    const ContextRecord *contexts = held->contexts.items;
    for (size_t i = 0; i < held->contexts.count; i++) {
        if (contexts[i].contextId == id)
            return &contexts[i];
    }
    return NULL;
}

bool held_add_context(Held *held, uint32_t context, uint32_t device) {
    ContextRecord record = {.contextId = context, .deviceId = device};
    return find_context(held, context) || list_add(&held->contexts, &record, sizeof record);
}

// A device that CUDA_VISIBLE_DEVICES hides has a record too, which must not replace that of a visible one.
static bool add_device(Held *held, const DeviceRecord *record) {
    DeviceRecord *devices = held->devices.items;
    size_t at = 0;
    while (at < held->devices.count && devices[at].id != record->id)
        at++;
    if (at < held->devices.count && !record->isCudaVisible)
        return true;
    if (at == held->devices.count && !list_add(&held->devices, &(DeviceRecord){0}, sizeof *record))
        return false;
    DeviceRecord *device = (DeviceRecord *)held->devices.items + at;
    free((char *)device->name);
    *device = *record;
    device->name = strdup(record->name ? record->name : "");
    return device->name;
}

void held_write_devices(const Held *held, Writer *writer) {
    const DeviceRecord *devices = held->devices.items;
    for (size_t i = 0; i < held->devices.count; i++) {
        writer_format(writer, "%s{\"id\":%u,\"name\":", i ? "," : "", devices[i].id);
        writer_string(writer, devices[i].name ? devices[i].name : "");
        writer_format(writer, ",\"totalGlobalMem\":%" PRIu64 "}", devices[i].globalMemorySize);
    }
}

// Waits

static int compare_events(const void *left, const void *right) {
    const EventRecord *a = left, *b = right;
    return a->contextId != b->contextId ? ORDER(a->contextId, b->contextId)
           : a->eventId != b->eventId   ? ORDER(a->eventId, b->eventId)
                                        : ORDER(a->correlationId, b->correlationId);
}

// An event can be recorded many times. A wait is for the last recording before it.
static const EventRecord *awaited_event(const Held *held, const SyncRecord *sync) {
    const EventRecord *events = held->events.items;
    EventRecord key = {
        .correlationId = sync->correlationId, .contextId = sync->contextId, .eventId = sync->cudaEventId};
    size_t low = 0;
    for (size_t high = held->events.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_events(&events[middle], &key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool found = low > 0 && events[low - 1].contextId == key.contextId && events[low - 1].eventId == key.eventId;
    return found ? &events[low - 1] : NULL;
}

static void write_sync(const Held *held, Writer *writer, const SyncRecord *sync) {
    static const char *const NAMES[] = {"Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync",
                                        "Context Sync"};
    const ContextRecord *context = find_context(held, sync->contextId);
    uint32_t device = context ? context->deviceId : 0;
    // CUPTI's "no stream" becomes -1.
    int32_t stream = (int32_t)sync->streamId;
    const char *name = NAMES[sync->type < COUNT_OF(NAMES) ? sync->type : 0];
    writer_event(writer, (Heading){"cuda_sync", name, device, stream, sync->start, sync->end});
    writer_format(writer, "\"correlation\":%u,\"device\":%u,\"stream\":%d", sync->correlationId, device, stream);
    if (sync->type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE ||
        sync->type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT) {
        const EventRecord *event = awaited_event(held, sync);
        writer_format(writer, ",\"wait_on_stream\":%d,\"wait_on_cuda_event_record_corr_id\":%" PRId64,
                      event ? (int32_t)event->streamId : -1, event ? (int64_t)event->correlationId : -1);
    }
    writer_format(writer, "}}");
}

// NVTX ranges

static bool add_marker(Held *held, const MarkerRecord *record) {
    if (!(record->flags & (CUPTI_ACTIVITY_FLAG_MARKER_START | CUPTI_ACTIVITY_FLAG_MARKER_END)))
        return true;
    if (!list_add(&held->markers, record, sizeof *record))
        return false;
    // Only the start of a range keeps a name.
    bool starts = record->flags & CUPTI_ACTIVITY_FLAG_MARKER_START;
    MarkerRecord *kept = (MarkerRecord *)held->markers.items + held->markers.count - 1;
    kept->name = starts ? strdup(record->name ? record->name : "") : NULL;
    return kept->name || !starts;
}

static int compare_markers(const void *left, const void *right) {
    const MarkerRecord *a = left, *b = right;
    return a->id != b->id                 ? ORDER(a->id, b->id)
           : a->timestamp != b->timestamp ? ORDER(a->timestamp, b->timestamp)
                                          : ORDER(!a->name, !b->name);
}

static bool starts_with_word(const char *name, const char *word) {
    return strncasecmp(name, word, strlen(word)) == 0 && !isalpha((unsigned char)name[strlen(word)]);
}

// Ids count up as ranges start. A range that began before the recording, or outlasts it, is left out.
static void write_ranges(Held *held, Writer *writer) {
    list_sort(&held->markers, sizeof(MarkerRecord), compare_markers);
    const MarkerRecord *markers = held->markers.items;
    size_t steps = 0;
    for (size_t i = 1; i < held->markers.count; i++) {
        const MarkerRecord *start = &markers[i - 1], *end = &markers[i];
        if (start->id != end->id || !start->name || end->name)
            continue;
        char step[40] = "";
        if (starts_with_word(start->name, "step") || starts_with_word(start->name, "iteration"))
            snprintf(step, sizeof step, "ProfilerStep#%zu", steps++);
        writer_event(writer, (Heading){"user_annotation", *step ? step : start->name, start->objectId.pt.processId,
                                       start->objectId.pt.threadId, start->timestamp, end->timestamp});
        writer_format(writer, "}}");
    }
}

// Device memory

static int compare_times(const void *left, const void *right) {
    const MemoryRecord *a = left, *b = right;
    return a->timestamp != b->timestamp ? ORDER(a->timestamp, b->timestamp) : ORDER(a->correlationId, b->correlationId);
}

static int compare_addresses(const void *left, const void *right) {
    const MemoryRecord *a = left, *b = right;
    return a->deviceId != b->deviceId ? ORDER(a->deviceId, b->deviceId) : ORDER(a->address, b->address);
}

static void keep_record(void *record __attribute__((unused))) {
}

// The change in allocated bytes. Releasing what was allocated before the recording changes nothing.
static int64_t apply_allocation(void **live, const MemoryRecord *record, Writer *writer) {
    if (record->memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION) {
        const MemoryRecord **slot = tsearch(record, live, compare_addresses);
        if (slot)
            *slot = record;
        else
            writer->failure = ENOMEM;
        return (int64_t)record->bytes;
    }
    const MemoryRecord **slot = tfind(record, live, compare_addresses);
    int64_t bytes = slot ? (int64_t)(*slot)->bytes : 0;
    tdelete(record, live, compare_addresses);
    return -bytes;
}

static void write_allocations(Held *held, Writer *writer) {
    enum { MOST_DEVICES = 256 };
    int64_t total_bytes[MOST_DEVICES] = {0};
    void *live = NULL;
    list_sort(&held->allocations, sizeof(MemoryRecord), compare_times);
    for (size_t i = 0; i < held->allocations.count; i++) {
        const MemoryRecord *record = (const MemoryRecord *)held->allocations.items + i;
        int64_t bytes = record->deviceId < MOST_DEVICES ? apply_allocation(&live, record, writer) : 0;
        if (bytes == 0)
            continue;
        total_bytes[record->deviceId] += bytes;
        writer_event(writer, (Heading){"cpu_instant_event", "[memory]", record->processId, record->processId,
                                       record->timestamp, 0});
        writer_format(writer,
                      "\"Addr\":%" PRIu64 ",\"Bytes\":%" PRId64 ",\"Total Allocated\":%" PRId64
                      ",\"Device Type\":1,\"Device Id\":%u}}",
                      record->address, bytes, total_bytes[record->deviceId], record->deviceId);
    }
    tdestroy(live, keep_record);
}

bool held_add(Held *held, const CUpti_Activity *record) {
    switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
        return !((const SyncRecord *)record)->end || list_add(&held->syncs, record, sizeof(SyncRecord));
    case CUPTI_ACTIVITY_KIND_CUDA_EVENT:
        return list_add(&held->events, record, sizeof(EventRecord));
    case CUPTI_ACTIVITY_KIND_MARKER:
        return add_marker(held, (const MarkerRecord *)record);
    case CUPTI_ACTIVITY_KIND_MEMORY2:
        return ((const MemoryRecord *)record)->memoryKind != CUPTI_ACTIVITY_MEMORY_KIND_DEVICE ||
               list_add(&held->allocations, record, sizeof(MemoryRecord));
    case CUPTI_ACTIVITY_KIND_DEVICE:
        return add_device(held, (const DeviceRecord *)record);
    case CUPTI_ACTIVITY_KIND_CONTEXT:
        return held_add_context(held, ((const ContextRecord *)record)->contextId,
                                ((const ContextRecord *)record)->deviceId);
    default:
        return true;
    }
}

void held_write_events(Held *held, Writer *writer) {
    list_sort(&held->events, sizeof(EventRecord), compare_events);
    for (size_t i = 0; i < held->syncs.count; i++)
        write_sync(held, writer, (const SyncRecord *)held->syncs.items + i);
    write_ranges(held, writer);
    write_allocations(held, writer);
}

void held_free(Held *held) {
    for (size_t i = 0; i < held->markers.count; i++)
        free((char *)((MarkerRecord *)held->markers.items)[i].name);
    for (size_t i = 0; i < held->devices.count; i++)
        free((char *)((DeviceRecord *)held->devices.items)[i].name);
    List lists[] = {held->syncs, held->events, held->markers, held->allocations, held->devices, held->contexts};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        free(lists[i].items);
}
