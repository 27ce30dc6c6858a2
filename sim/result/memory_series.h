// A device's memory over time, in a fixed number of points. Every instant has its own point until they run out; then
// the changes of each time bin share one, and the bins widen as the run grows.
#pragma once

#include <stdint.h>

// Both of its moments lie on the true curve, so the series keeps the exact peak.
typedef struct {
    int64_t time_ns, bytes;           // the bin's last change
    int64_t peak_time_ns, peak_bytes; // its highest, the earliest of equals
} MemoryPoint;

// Start it with `points` and a `capacity` of 2 or more; the rest is zero.
typedef struct {
    MemoryPoint *points;
    int32_t count, capacity;
    unsigned bin_shift; // a bin is 2^bin_shift ns
} MemorySeries;

// Times never go back. Does not allocate.
void memory_series_add(MemorySeries *series, int64_t time_ns, int64_t bytes);
