// The bytes that links carry over time, in a fixed number of equal bins that widen as the run grows.
#pragma once

#include "base/vec.h"

typedef struct {
    int32_t links, bins;
    unsigned bin_shift; // a bin is 2^bin_shift ns
    int64_t end_ns;     // of the latest traffic
    double *bytes;      // [link][bin]
    double *totals;     // [link]
} LinkSeries;

LinkSeries link_series_new(Arena *arena, int32_t links, int32_t bins);

// Spreads `bytes` evenly over the interval, which may be empty. Does not allocate.
void link_series_add(LinkSeries *series, int32_t link, int64_t from_ns, int64_t until_ns, double bytes);

// Neighbouring bins in which a link ran at one rate.
typedef struct {
    int64_t start_ns, end_ns;
    double bytes;
} Stretch;

// Replaces `stretch` with the link's next one that has traffic, or returns false. Start with a zeroed Stretch.
bool link_series_next(const LinkSeries *series, int32_t link, Stretch *stretch);
