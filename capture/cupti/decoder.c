#include "cupti/decoder.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "cupti/held.h"

struct Decoder {
    const Cupti *cupti;
    size_t dropped;
    void *kernel_names; // a search tree of KernelName
    Held held;
    Writer writer;
};

typedef struct {
    const char *mangled;
    char *readable;
    char text[];
} KernelName;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const KernelName *)a)->mangled, ((const KernelName *)b)->mangled);
}

static void free_name(void *name) {
    free(((KernelName *)name)->readable);
    free(name);
}

static const char *kernel_name(Decoder *decoder, const char *mangled) {
    // A C name such as "f" would be taken for a type.
    if (!decoder->cupti->demangle || strncmp(mangled, "_Z", 2) != 0)
        return mangled;
    KernelName **known = tfind(&(KernelName){.mangled = mangled}, &decoder->kernel_names, compare_names);
    if (!known) {
        size_t size = strlen(mangled) + 1;
        KernelName *name = malloc(sizeof *name + size);
        if (!name)
            return mangled;
        int status = 0;
        name->mangled = memcpy(name->text, mangled, size);
        name->readable = decoder->cupti->demangle(mangled, NULL, NULL, &status);
        known = tsearch(name, &decoder->kernel_names, compare_names);
        if (!known)
            free_name(name);
    }
    return known && (*known)->readable ? (*known)->readable : mangled;
}

// What kernels, copies and memsets have in common, at different offsets.
typedef struct {
    uint64_t start_ns, end_ns;
    uint32_t device, context, stream, correlation;
} Work;

#define WORK_OF(record)                                                                                                \
    (Work) {                                                                                                           \
        (record)->start, (record)->end, (record)->deviceId, (record)->contextId, (record)->streamId,                   \
            (record)->correlationId                                                                                    \
    }

// Work counts as dropped if it has no times, because it had not finished at the flush, or has another clock's.
static bool begin_work(Decoder *decoder, const char *category, const char *name, Work work) {
    bool is_timed = work.start_ns >= decoder->writer.base_ns && work.end_ns >= work.start_ns;
    if (!is_timed || !held_add_context(&decoder->held, work.context, work.device)) {
        decoder->dropped++;
        return false;
    }
    writer_event(&decoder->writer, (Heading){category, name, work.device, work.stream, work.start_ns, work.end_ns});
    writer_format(&decoder->writer, "\"device\":%u,\"stream\":%u,\"correlation\":%u", work.device, work.stream,
                  work.correlation);
    return true;
}

static void write_kernel(Decoder *decoder, const KernelRecord *kernel) {
    if (begin_work(decoder, "kernel", kernel_name(decoder, kernel->name ? kernel->name : ""), WORK_OF(kernel)))
        writer_format(&decoder->writer, ",\"grid\":[%d,%d,%d],\"block\":[%d,%d,%d]}}", kernel->gridX, kernel->gridY,
                      kernel->gridZ, kernel->blockX, kernel->blockY, kernel->blockZ);
}

static const char *memory_name(unsigned kind) {
    static const char *const NAMES[] = {"Unknown", "Pageable", "Pinned",        "Device",
                                        "Array",   "Managed",  "Device Static", "Managed Static"};
    return NAMES[kind < COUNT_OF(NAMES) ? kind : 0];
}

// A peer copy's record begins like any other copy's, but has its correlation elsewhere.
static void write_copy(Decoder *decoder, const CopyRecord *copy, Work work) {
    static const char *const DIRECTIONS[] = {"Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                             "AtoD",    "DtoA", "DtoD", "HtoH", "PtoP"};
    char name[64];
    snprintf(name, sizeof name, "Memcpy %s (%s -> %s)",
             DIRECTIONS[copy->copyKind < COUNT_OF(DIRECTIONS) ? copy->copyKind : 0], memory_name(copy->srcKind),
             memory_name(copy->dstKind));
    if (begin_work(decoder, "gpu_memcpy", name, work))
        writer_format(&decoder->writer, ",\"bytes\":%" PRIu64 "}}", copy->bytes);
}

static void write_memset(Decoder *decoder, const MemsetRecord *fill) {
    char name[32];
    snprintf(name, sizeof name, "Memset (%s)", memory_name(fill->memoryKind));
    if (begin_work(decoder, "gpu_memset", name, WORK_OF(fill)))
        writer_format(&decoder->writer, ",\"bytes\":%" PRIu64 "}}", fill->bytes);
}

// The release that brought the call ("_v7000"), and the marks of per-thread default streams. "_v2" is part of a name.
static void strip_suffixes(char *name) {
    for (char *suffix = NULL; (suffix = strrchr(name, '_'));) {
        bool is_release = suffix[1] == 'v' && strspn(suffix + 2, "0123456789") >= 4;
        if (!is_release && strcmp(suffix, "_ptsz") != 0 && strcmp(suffix, "_ptds") != 0)
            return;
        *suffix = '\0';
    }
}

static void write_call(Decoder *decoder, const CallRecord *call) {
    // Another thread may be inside a call when the recording ends.
    if (!call->start || call->end < call->start)
        return;
    bool is_runtime = call->kind == CUPTI_ACTIVITY_KIND_RUNTIME;
    const char *known = NULL;
    decoder->cupti->GetCallbackName(is_runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API, call->cbid,
                                    &known);
    char name[128];
    snprintf(name, sizeof name, "%s", known ? known + strspn(known, "_") : "unknown");
    strip_suffixes(name);
    writer_event(&decoder->writer, (Heading){is_runtime ? "cuda_runtime" : "cuda_driver", name, call->processId,
                                             call->threadId, call->start, call->end});
    writer_format(&decoder->writer, "\"correlation\":%u}}", call->correlationId);
}

static void write_external(Decoder *decoder, const ExternalRecord *external) {
    if (external->externalKind != CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2)
        return;
    writer_event(&decoder->writer, (Heading){"external_correlation", "external", 0, 0, decoder->writer.base_ns, 0});
    writer_format(&decoder->writer, "\"correlation\":%u,\"id\":%" PRIu64 "}}", external->correlationId,
                  external->externalId);
}

static void add_record(Decoder *decoder, const CUpti_Activity *record) {
    switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        write_kernel(decoder, (const KernelRecord *)record);
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        write_copy(decoder, (const CopyRecord *)record, WORK_OF((const CopyRecord *)record));
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        write_copy(decoder, (const CopyRecord *)record, WORK_OF((const PeerCopyRecord *)record));
        break;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        write_memset(decoder, (const MemsetRecord *)record);
        break;
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
        write_call(decoder, (const CallRecord *)record);
        break;
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION:
        write_external(decoder, (const ExternalRecord *)record);
        break;
    default:
        decoder->dropped += !held_add(&decoder->held, record);
    }
}

void decoder_add_buffer(Decoder *decoder, uint8_t *buffer, size_t size) {
    CUpti_Activity *record = NULL;
    CUptiResult result = CUPTI_ERROR_MAX_LIMIT_REACHED;
    while (size > 0 && (result = decoder->cupti->ActivityGetNextRecord(buffer, size, &record)) == CUPTI_SUCCESS)
        add_record(decoder, record);
    // A forced flush can end a buffer with a record that is still being written. What it hides is at least one.
    decoder->dropped += result != CUPTI_ERROR_MAX_LIMIT_REACHED;
}

void decoder_add_dropped(Decoder *decoder, size_t count) {
    decoder->dropped += count;
}

Decoder *decoder_new(const Cupti *cupti, const char *path, uint64_t base_ns) {
    Decoder *decoder = calloc(1, sizeof *decoder);
    int failure = decoder ? writer_open(&decoder->writer, path, base_ns) : ENOMEM;
    if (failure) {
        free(decoder);
        errno = failure;
        return NULL;
    }
    decoder->cupti = cupti;
    return decoder;
}

static void decoder_free(Decoder *decoder) {
    tdestroy(decoder->kernel_names, free_name);
    held_free(&decoder->held);
    free(decoder);
}

int decoder_finish(Decoder *decoder, const char *problem) {
    Writer *writer = &decoder->writer;
    uint32_t version = 0;
    if (decoder->cupti)
        decoder->cupti->GetVersion(&version);
    held_write_events(&decoder->held, writer);
    writer_format(writer, "\n],\n\"deviceProperties\":[");
    held_write_devices(&decoder->held, writer);
    writer_format(writer, "],\n\"cupti\":{\"version\":%u,\"dropped\":%zu,\"error\":", version, decoder->dropped);
    writer_string(writer, problem ? problem : "");
    writer_format(writer, "}}\n");
    int failure = writer_close(writer);
    decoder_free(decoder);
    return failure;
}

void decoder_discard(Decoder *decoder) {
    writer_discard(&decoder->writer);
    decoder_free(decoder);
}
