// The life of a recording: taking CUPTI, serving its buffers, and finishing the file.
#include "cupti/recording.h"

#include <cupti_runtime_cbid.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cupti/activities.h"
#include "cupti/decoder.h"

// About 25,000 launches. CUPTI's own thread delivers a full buffer, so the program's threads decode nothing.
enum { BUFFER_BYTES = 8 << 20 };
#define SECOND_NS UINT64_C(1000000000)

typedef enum { IDLE, CHANGING, RECORDING } Phase;

// CUPTI's callbacks carry no pointer of ours, so the state is the process's.
typedef struct {
    pthread_once_t bound, clocked, hooked;
    Cupti cupti;
    const char *binding_problem;
    _Atomic bool is_deferred;
    _Atomic Phase phase;
    _Atomic size_t buffers_lent, buffers_returned;
    CUpti_SubscriberHandle subscriber;
    // Guards the decoder, and claims on the phase. It is never held across a CUPTI call that can deliver a buffer.
    pthread_mutex_t lock;
    Decoder *decoder;
    char path[PATH_MAX], message[PATH_MAX + 256];
} State;

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
static State state = {.bound = PTHREAD_ONCE_INIT,
                      .clocked = PTHREAD_ONCE_INIT,
                      .hooked = PTHREAD_ONCE_INIT,
                      .lock = PTHREAD_MUTEX_INITIALIZER};

__attribute__((format(printf, 1, 2))) static const char *message(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(state.message, sizeof state.message, format, arguments);
    va_end(arguments);
    return state.message;
}

static const char *cannot_write(int failure) {
    return message("%s: cannot be written: %s; record into a folder that exists and has room", state.path,
                   strerror(failure));
}

static const char *explain(CUptiResult result) {
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return "another profiler holds CUPTI (torch.profiler, Nsight or cuda-gdb); run the program without it";
    const char *name = NULL;
    state.cupti.GetResultString(result, &name);
    return message("CUPTI did not start (%s); it needs an NVIDIA driver at least as new as itself, and a GPU that "
                   "this user may profile",
                   name ? name : "unknown error");
}

static void report(const char *problem) {
    if (problem)
        fprintf(stderr, "dryepoch: %s\n", problem);
}

static void bind_once(void) {
    state.binding_problem = binding_load(&state.cupti);
}

static const char *bind_cupti(void) {
    pthread_once(&state.bound, bind_once);
    return state.binding_problem;
}

static bool move_phase(Phase from, Phase to) {
    pthread_mutex_lock(&state.lock);
    bool moves = state.phase == from;
    if (moves)
        state.phase = to;
    pthread_mutex_unlock(&state.lock);
    return moves;
}

static Decoder *swap_decoder(Decoder *next) {
    pthread_mutex_lock(&state.lock);
    Decoder *previous = state.decoder;
    state.decoder = next;
    pthread_mutex_unlock(&state.lock);
    return previous;
}

static uint64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

// This is CUPTI's default clock on Linux, but torch.profiler leaves one behind that counts cycles. Only once, because
// each further registration spoils the times of one more kernel, as PyTorch's users found.
static void register_clock_once(void) {
    state.cupti.ActivityRegisterTimestampCallback(clock_ns);
}

// A whole second, early enough for every time to be positive.
static uint64_t base_ns(void) {
    return (clock_ns() / SECOND_NS - 1) * SECOND_NS;
}

// Fresh pages are zero, which spares the program's thread from clearing them. With no buffer, CUPTI counts drops.
static void lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    void *pages = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *buffer = pages == MAP_FAILED ? NULL : pages;
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
    state.buffers_lent += *buffer != NULL;
}

static void promise_zeroed_buffers(uint8_t are_zeroed) {
    size_t size = sizeof are_zeroed;
    state.cupti.ActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &are_zeroed);
}

// Reading the count resets it.
static size_t take_dropped(CUcontext context, uint32_t stream) {
    size_t dropped = 0;
    return state.cupti.ActivityGetNumDroppedRecords(context, stream, &dropped) == CUPTI_SUCCESS ? dropped : 0;
}

static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    size_t dropped = take_dropped(context, stream);
    pthread_mutex_lock(&state.lock);
    if (state.decoder) {
        decoder_add_buffer(state.decoder, buffer, used);
        decoder_add_dropped(state.decoder, dropped);
    }
    pthread_mutex_unlock(&state.lock);
    if (buffer && size == BUFFER_BYTES) {
        munmap(buffer, size);
        state.buffers_returned++;
    }
}

// The only callback that is enabled is cudaDeviceReset's, which would destroy the records still on the device.
static void before_reset(void *unused __attribute__((unused)), CUpti_CallbackDomain domain,
                         CUpti_CallbackId call __attribute__((unused)), const void *data) {
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API && ((const CUpti_CallbackData *)data)->callbackSite == CUPTI_API_ENTER)
        state.cupti.ActivityFlushAll(0);
}

static void release_cupti(void) {
    promise_zeroed_buffers(0);
    state.cupti.Unsubscribe(state.subscriber);
}

static const char *take_cupti(bool is_late) {
    const Cupti *cupti = &state.cupti;
    CUptiResult result = cupti->Subscribe(&state.subscriber, before_reset, NULL);
    if (result != CUPTI_SUCCESS)
        return explain(result);
    cupti->EnableCallback(1, state.subscriber, CUPTI_CB_DOMAIN_RUNTIME_API,
                          CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020);
    cupti->SetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
    pthread_once(&state.clocked, register_clock_once);
    promise_zeroed_buffers(1);
    state.buffers_lent = state.buffers_returned = 0;
    result = cupti->ActivityRegisterCallbacks(lend_buffer, take_buffer);
    if (result == CUPTI_SUCCESS)
        result = activities_enable(cupti, is_late);
    if (result == CUPTI_SUCCESS)
        return NULL;
    activities_disable(cupti);
    release_cupti();
    return explain(result);
}

static const char *finish_file(void) {
    size_t returned = state.buffers_returned;
    state.cupti.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    // torch.profiler goes on when its subscription is refused, and has the buffers delivered to itself.
    bool was_displaced = state.buffers_returned == returned && state.buffers_lent > returned;
    const char *problem =
        was_displaced ? "another profiler (torch.profiler?) took CUPTI's records; run the program without it" : NULL;
    size_t dropped = take_dropped(NULL, 0);
    Decoder *decoder = swap_decoder(NULL);
    decoder_add_dropped(decoder, dropped);
    int failure = decoder_finish(decoder, problem);
    return failure ? cannot_write(failure) : problem;
}

// CUDA may be half torn down by now, so CUPTI is asked for nothing but its buffers.
static void finish_at_exit(void) {
    if (move_phase(RECORDING, CHANGING))
        report(finish_file());
}

// The file is the parent's, and CUDA cannot be used after a fork.
static void forget_in_child(void) {
    state.phase = state.phase == IDLE ? IDLE : CHANGING;
    state.decoder = NULL;
    pthread_mutex_init(&state.lock, NULL);
}

// After CUPTI has started: exit handlers run in reverse, so this one comes before CUPTI's own.
static void hook_once(void) {
    atexit(finish_at_exit);
    pthread_atfork(NULL, NULL, forget_in_child);
}

static const char *begin(bool is_late) {
    const char *problem = is_late ? binding_check_driver() : NULL;
    if (problem || (problem = bind_cupti()))
        return problem;
    Decoder *decoder = decoder_new(&state.cupti, state.path, base_ns());
    if (!decoder)
        return cannot_write(errno);
    swap_decoder(decoder);
    problem = take_cupti(is_late);
    if (problem)
        decoder_discard(swap_decoder(NULL));
    else
        pthread_once(&state.hooked, hook_once);
    return problem;
}

int InitializeInjection(void) {
    if (state.is_deferred || !move_phase(IDLE, CHANGING))
        return 1;
    const char *folder = getenv("DRYEPOCH_CAPTURE_DIR");
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    snprintf(state.path, sizeof state.path, "%s/%s.%d.cupti.json", folder && *folder ? folder : ".", host, getpid());
    const char *problem = begin(false);
    report(problem);
    Decoder *empty = problem ? decoder_new(NULL, state.path, base_ns()) : NULL;
    if (empty)
        decoder_finish(empty, problem);
    state.phase = problem ? IDLE : RECORDING;
    return 1;
}

int InitializeInjectionNvtx2(void *get_export_table) {
    return !bind_cupti() && state.cupti.attach_nvtx && state.cupti.attach_nvtx(get_export_table);
}

void dryepoch_cupti_defer(void) {
    state.is_deferred = true;
}

const char *dryepoch_cupti_start(const char *path) {
    state.is_deferred = true;
    if (!move_phase(IDLE, CHANGING))
        return "this process, or the one it was forked from, is being recorded already; stop that recording first";
    snprintf(state.path, sizeof state.path, "%s", path);
    const char *problem = begin(true);
    state.phase = problem ? IDLE : RECORDING;
    return problem;
}

const char *dryepoch_cupti_stop(void) {
    if (!move_phase(RECORDING, CHANGING))
        return "this process is not being recorded; start a recording first";
    activities_disable(&state.cupti);
    const char *problem = finish_file();
    release_cupti();
    state.phase = IDLE;
    return problem;
}

void dryepoch_cupti_push(uint64_t id) {
    if (state.phase == RECORDING)
        state.cupti.ActivityPushExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2, id);
}

void dryepoch_cupti_pop(void) {
    uint64_t id = 0;
    if (state.phase == RECORDING)
        state.cupti.ActivityPopExternalCorrelationId(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2, &id);
}

uint64_t dryepoch_cupti_now(void) {
    return clock_ns();
}
