// Records that need others to be understood. Buffers come in any order, so these wait for the end of the recording.
#pragma once

#include "cupti/records.h"
#include "cupti/writer.h"

typedef struct {
    void *items;
    size_t count, capacity;
} List;

// A zeroed Held is empty.
typedef struct {
    List syncs, events, markers, allocations, devices, contexts;
} Held;

// Keeps a copy, if the record is of a kind that waits. These two return false if memory ran out.
bool held_add(Held *held, const CUpti_Activity *record);
bool held_add_context(Held *held, uint32_t context, uint32_t device);

void held_write_events(Held *held, Writer *writer);
// The elements of "deviceProperties".
void held_write_devices(const Held *held, Writer *writer);
void held_free(Held *held);
