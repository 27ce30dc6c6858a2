#include "cupti/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_PIECE = 1024 };

static void drain(Writer *writer) {
    for (size_t done = 0; done < writer->used && !writer->failure;) {
        ssize_t written = write(writer->descriptor, writer->buffer + done, writer->used - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            writer->failure = errno;
    }
    writer->used = 0;
}

static char *room(Writer *writer) {
    if (writer->used + LONGEST_PIECE > sizeof writer->buffer)
        drain(writer);
    return writer->buffer + writer->used;
}

static void append(Writer *writer, const char *bytes, size_t count) {
    memcpy(room(writer), bytes, count);
    writer->used += count;
}

void writer_format(Writer *writer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(room(writer), LONGEST_PIECE, format, arguments);
    va_end(arguments);
    if (length >= 0 && length < LONGEST_PIECE)
        writer->used += (size_t)length;
    else
        writer->failure = EOVERFLOW;
}

// The length of the character at `text`, or 0 if it is ill-formed (RFC 3629). mbrlen would follow the host's locale.
static size_t character_length(const unsigned char *text) {
    unsigned lead = text[0];
    size_t length = lead < 0x80 ? 1 : lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF5 ? 4 : 0;
    unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xBF) {
        if (text[i] < low || text[i] > high)
            return 0;
    }
    return length;
}

void writer_string(Writer *writer, const char *text) {
    append(writer, "\"", 1);
    while (*text) {
        size_t length = character_length((const unsigned char *)text);
        if (length == 0 || (unsigned char)*text < ' ')
            writer_format(writer, "\\u%04x", length ? (unsigned)*text : 0xFFFDU);
        else if (*text == '"' || *text == '\\')
            writer_format(writer, "\\%c", *text);
        else
            append(writer, text, length);
        text += length ? length : 1;
    }
    append(writer, "\"", 1);
}

// In integers, because %f would follow the host's locale.
static void write_microseconds(Writer *writer, const char *key, int64_t ns) {
    writer_format(writer, ",\"%s\":%s%lld.%03lld", key, ns < 0 ? "-" : "", llabs(ns / 1000), llabs(ns % 1000));
}

void writer_event(Writer *writer, Heading heading) {
    writer_format(writer, "%s\n{\"ph\":\"%s\",\"cat\":\"%s\",\"name\":", writer->has_events ? "," : "",
                  heading.end_ns ? "X" : "i", heading.category);
    writer->has_events = true;
    writer_string(writer, heading.name);
    writer_format(writer, ",\"pid\":%" PRId64 ",\"tid\":%" PRId64, heading.process, heading.thread);
    write_microseconds(writer, "ts", (int64_t)(heading.start_ns - writer->base_ns));
    if (heading.end_ns)
        write_microseconds(writer, "dur", (int64_t)(heading.end_ns - heading.start_ns));
    writer_format(writer, ",\"args\":{");
}

int writer_open(Writer *writer, const char *path, uint64_t base_ns) {
    *writer = (Writer){.base_ns = base_ns};
    // The program may change its directory before the file is renamed.
    char folder[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(folder, sizeof folder))
        return errno;
    if (snprintf(writer->path, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", path) >= PATH_MAX ||
        snprintf(writer->part_path, PATH_MAX, "%s.part", writer->path) >= PATH_MAX)
        return ENAMETOOLONG;
    writer->descriptor = open(writer->part_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (writer->descriptor < 0)
        return errno;
    writer_format(writer, "{\"baseTimeNanoseconds\":%" PRIu64 ",\"traceEvents\":[", base_ns);
    return 0;
}

int writer_close(Writer *writer) {
    drain(writer);
    if (close(writer->descriptor) != 0 && !writer->failure)
        writer->failure = errno;
    if (!writer->failure && rename(writer->part_path, writer->path) != 0)
        writer->failure = errno;
    if (writer->failure)
        unlink(writer->part_path);
    return writer->failure;
}

void writer_discard(Writer *writer) {
    close(writer->descriptor);
    unlink(writer->part_path);
}
