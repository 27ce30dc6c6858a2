#include <stdio.h>

#include "cli/cli.h"
#include "result/utf8.h"

void print_json(Arena *arena, const cJSON *json) {
    const char *text = json_print(arena, json, true);
    puts(utf8_clean(arena, text, strlen(text)));
}

static void print_plainly(const char *text, FILE *stream) {
    for (; *text; text++)
        fputc((unsigned char)*text < ' ' && *text != '\n' && *text != '\t' ? '?' : *text, stream);
}

void print_text(const char *text) {
    print_plainly(text, stdout);
}

static Status print_failure_json(Arena *arena, void *message, Error *error) {
    (void)error;
    cJSON *json = json_own(arena, cJSON_CreateObject());
    json_add_text(arena, json, "status", "error");
    json_add_text(arena, json, "message", message);
    print_json(arena, json);
    return STATUS_OK;
}

void print_failure(const char *message, bool as_json) {
    Error ignored;
    if (as_json && arena_run(print_failure_json, (void *)message, &ignored) == STATUS_OK)
        return;
    print_plainly(message, stderr);
    fputc('\n', stderr);
}
