// Walks a large JSON file, plain or gzipped, one value at a time, so that memory does not grow with the file.
#pragma once

#include "base/json.h"

typedef struct JsonStream JsonStream;

Status json_stream_open(Arena *arena, const char *path, JsonStream **stream, Error *error);

// The next character that is not white space, or '\0' at the end of the file.
Status json_stream_peek(JsonStream *stream, char *next, Error *error);
// Steps inside the object or array that comes next; `opening` is '{' or '['.
Status json_stream_enter(JsonStream *stream, char opening, Error *error);
// Inside an object: the next key, or NULL after stepping out. The key lasts until the next read.
Status json_stream_key(JsonStream *stream, const char **key, Error *error);
// The value that comes next. It lasts until the next read.
Status json_stream_value(JsonStream *stream, const cJSON **value, Error *error);
// Inside an array: the next element, or NULL after stepping out.
Status json_stream_element(JsonStream *stream, const cJSON **element, Error *error);
// Inside an array, after an element: passes over the next one unparsed, if it is an object that holds no other and
// `is_unwanted` says so of the text of its members. It may also decline to.
Status json_stream_skip_flat(JsonStream *stream, bool (*is_unwanted)(const char *members), bool *skipped, Error *error);
// Checks that nothing but white space remains.
Status json_stream_finish(JsonStream *stream, Error *error);

// The text of the last value read, for numbers that need more digits than a double has. Not NUL-terminated.
const char *json_stream_text(const JsonStream *stream, size_t *size);
