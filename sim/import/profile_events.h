// Adding a profiler file's events to a Profile, one at a time.
#pragma once

#include "base/json_stream.h"
#include "import/profile.h"

typedef struct {
    Profile *profile;
    JsonStream *stream;
    IdMap thread_by_key, stream_by_key;
    int32_t events; // before this one
} ProfileReading;

// `json` must be the stream's latest value.
Status profile_add_event(ProfileReading *reading, const cJSON *json, Error *error);
