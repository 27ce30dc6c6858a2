#include "cupti/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_PIECE = 1024 };

static void drain(Output *output) {
    for (size_t done = 0; done < output->used && !output->failure;) {
        ssize_t written = write(output->descriptor, output->buffer + done, output->used - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            output->failure = errno;
    }
    output->used = 0;
}

static char *room(Output *output) {
    if (output->used + LONGEST_PIECE > sizeof output->buffer)
        drain(output);
    return output->buffer + output->used;
}

static void append(Output *output, const char *bytes, size_t count) {
    memcpy(room(output), bytes, count);
    output->used += count;
}

void output_format(Output *output, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(room(output), LONGEST_PIECE, format, arguments);
    va_end(arguments);
    if (length >= 0 && length < LONGEST_PIECE)
        output->used += (size_t)length;
    else
        output->failure = EOVERFLOW;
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

void output_string(Output *output, const char *text) {
    append(output, "\"", 1);
    while (*text) {
        size_t length = character_length((const unsigned char *)text);
        if (length == 0 || (unsigned char)*text < ' ')
            output_format(output, "\\u%04x", length ? (unsigned)*text : 0xFFFDU);
        else if (*text == '"' || *text == '\\')
            output_format(output, "\\%c", *text);
        else
            append(output, text, length);
        text += length ? length : 1;
    }
    append(output, "\"", 1);
}

// In integers, because %f would follow the host's locale.
static void write_microseconds(Output *output, const char *key, int64_t ns) {
    output_format(output, ",\"%s\":%s%lld.%03lld", key, ns < 0 ? "-" : "", llabs(ns / 1000), llabs(ns % 1000));
}

void output_event(Output *output, Heading heading) {
    output_format(output, "%s\n{\"ph\":\"%s\",\"cat\":\"%s\",\"name\":", output->has_events ? "," : "",
                  heading.end_ns ? "X" : "i", heading.category);
    output->has_events = true;
    output_string(output, heading.name);
    output_format(output, ",\"pid\":%" PRId64 ",\"tid\":%" PRId64, heading.process, heading.thread);
    write_microseconds(output, "ts", (int64_t)(heading.start_ns - output->base_ns));
    if (heading.end_ns)
        write_microseconds(output, "dur", (int64_t)(heading.end_ns - heading.start_ns));
    output_format(output, ",\"args\":{");
}

int output_open(Output *output, const char *path, uint64_t base_ns) {
    *output = (Output){.base_ns = base_ns};
    // The program may change its directory before the file is renamed.
    char folder[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(folder, sizeof folder))
        return errno;
    if (snprintf(output->path, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", path) >= PATH_MAX ||
        snprintf(output->part_path, PATH_MAX, "%s.part", output->path) >= PATH_MAX)
        return ENAMETOOLONG;
    output->descriptor = open(output->part_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (output->descriptor < 0)
        return errno;
    output_format(output, "{\"baseTimeNanoseconds\":%" PRIu64 ",\"traceEvents\":[", base_ns);
    return 0;
}

int output_close(Output *output) {
    drain(output);
    if (close(output->descriptor) != 0 && !output->failure)
        output->failure = errno;
    if (!output->failure && rename(output->part_path, output->path) != 0)
        output->failure = errno;
    if (output->failure)
        unlink(output->part_path);
    return output->failure;
}

void output_discard(Output *output) {
    close(output->descriptor);
    unlink(output->part_path);
}
