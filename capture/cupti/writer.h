// A trace file in the JSON of PyTorch's profiler, which takes its name only when it is whole. It has a buffer of its
// own because a forked child would write a stdio buffer a second time.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int descriptor;
    int failure; // the first errno; nothing is written after it
    uint64_t base_ns;
    bool has_events;
    size_t used;
    char path[PATH_MAX], part_path[PATH_MAX];
    char buffer[1 << 16];
} Writer;

// These two return 0 or an errno. Times are written relative to `base_ns`.
int writer_open(Writer *writer, const char *path, uint64_t base_ns);
int writer_close(Writer *writer);
void writer_discard(Writer *writer);

// For text of a bounded length: under 1,000 bytes.
void writer_format(Writer *writer, const char *format, ...) __attribute__((format(printf, 2, 3)));
// As a JSON string. Bytes that are not UTF-8 become U+FFFD.
void writer_string(Writer *writer, const char *text);

typedef struct {
    const char *category, *name;
    int64_t process, thread;
    uint64_t start_ns, end_ns; // an end of 0 makes it an instant
} Heading;

// Writes an event up to the opening of its "args". The caller writes those, and "}}".
void writer_event(Writer *writer, Heading heading);
