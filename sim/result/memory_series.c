#include "result/memory_series.h"

#include <stdbool.h>

static bool in_last_bin(const MemorySeries *series, int64_t time_ns) {
    return series->count > 0 &&
           ((uint64_t)series->points[series->count - 1].time_ns ^ (uint64_t)time_ns) >> series->bin_shift == 0;
}

static void put(MemorySeries *series, MemoryPoint point) {
    if (!in_last_bin(series, point.time_ns)) {
        series->points[series->count++] = point;
        return;
    }
    MemoryPoint *last = &series->points[series->count - 1];
    if (last->peak_bytes >= point.peak_bytes) {
        point.peak_bytes = last->peak_bytes;
        point.peak_time_ns = last->peak_time_ns;
    }
    *last = point;
}

static void widen_bins(MemorySeries *series) {
    int32_t count = series->count;
    series->bin_shift++;
    series->count = 0;
    for (int32_t i = 0; i < count; i++)
        put(series, series->points[i]);
}

void memory_series_add(MemorySeries *series, int64_t time_ns, int64_t bytes) {
    if (series->count > 0 && series->points[series->count - 1].bytes == bytes)
        return;
    while (series->count == series->capacity && !in_last_bin(series, time_ns))
        widen_bins(series);
    put(series, (MemoryPoint){.time_ns = time_ns, .bytes = bytes, .peak_time_ns = time_ns, .peak_bytes = bytes});
}
