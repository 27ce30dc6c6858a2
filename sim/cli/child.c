#include "cli/child.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ; // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

static sigset_t held_signals(void) {
    static const int SIGNALS[] = {SIGHUP, SIGINT, SIGTERM, SIGQUIT, SIGCHLD};
    sigset_t signals;
    sigemptyset(&signals);
    for (int32_t i = 0; i < LENGTH(SIGNALS); i++) {
        // One that is ignored, as under nohup, would be queued if it were held.
        struct sigaction action;
        if (sigaction(SIGNALS[i], NULL, &action) == 0 && (action.sa_handler != SIG_IGN || SIGNALS[i] == SIGCHLD))
            sigaddset(&signals, SIGNALS[i]);
    }
    return signals;
}

static void release_signals(void *signals) {
    sigprocmask(SIG_UNBLOCK, signals, NULL);
}

void child_hold_signals(Arena *arena) {
    signal(SIGCHLD, SIG_DFL);
    sigset_t *signals = ARENA_NEW(arena, sigset_t, 1);
    *signals = held_signals();
    arena_defer(arena, release_signals, signals);
    sigprocmask(SIG_BLOCK, signals, NULL);
}

static TextVec environment_with(Arena *arena, TextVec settings) {
    TextVec all = {0};
    for (char **inherited = environ; *inherited; inherited++) {
        bool is_replaced = false;
        for (int32_t i = 0; i < settings.count; i++)
            is_replaced |= strncmp(*inherited, settings.items[i], strcspn(settings.items[i], "=") + 1) == 0;
        if (!is_replaced)
            VEC_PUSH(arena, all, *inherited);
    }
    for (int32_t i = 0; i < settings.count; i++)
        VEC_PUSH(arena, all, settings.items[i]);
    VEC_PUSH(arena, all, NULL);
    return all;
}

// Returns an errno value.
static int start(Arena *arena, const ChildRequest *request, pid_t *child) {
    const char **words = ARENA_NEW(arena, const char *, request->words.count + 1);
    memcpy(words, request->words.items, (size_t)request->words.count * sizeof *words);
    TextVec environment = environment_with(arena, request->settings);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    if (request->prints_to_stderr)
        posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGXFSZ);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int failure = posix_spawnp(child, words[0], &files, &attributes, (char **)words, (char **)environment.items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return failure;
}

Status child_run(Arena *arena, const ChildRequest *request, ChildEnd *end, Error *error) {
    pid_t child = 0;
    int failure = start(arena, request, &child);
    if (failure)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%.200s: cannot be run: %s; give a whole command, as in -- python train.py",
                    request->words.items[0], strerror(failure));
    *end = (ChildEnd){0};
    sigset_t signals = held_signals();
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t information;
        int number = sigwaitinfo(&signals, &information);
        if (number < 0 || number == SIGCHLD)
            continue;
        end->interruption = number;
        // The terminal sends its signals to the child too.
        if (information.si_code <= 0)
            kill(child, number);
    }
    end->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    end->status = end->signal ? 128 + end->signal : WEXITSTATUS(status);
    return STATUS_OK;
}
