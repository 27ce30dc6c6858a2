#include "result/link_series.h"

#include <math.h>

// The engine rounds a transfer's end to a nanosecond, so one steady rate shows as slightly different ones.
static const double SAME_RATE_TOLERANCE = 1e-6;

LinkSeries link_series_new(Arena *arena, int32_t links, int32_t bins) {
    return (LinkSeries){.links = links,
                        .bins = bins,
                        .bytes = ARENA_NEW(arena, double, (size_t)links *(size_t)bins),
                        .totals = ARENA_NEW(arena, double, links)};
}

static double *bins_of(const LinkSeries *series, int32_t link) {
    return series->bytes + (size_t)link * (size_t)series->bins;
}

static int64_t bin_at(const LinkSeries *series, int64_t time_ns) {
    return (int64_t)((uint64_t)time_ns >> series->bin_shift);
}

// The bin of the nanosecond before `until_ns`.
static int64_t bin_before(const LinkSeries *series, int64_t until_ns) {
    return bin_at(series, until_ns - 1);
}

// The last bin ends with the traffic.
static int64_t bin_start_ns(const LinkSeries *series, int64_t bin) {
    return (int64_t)MIN((uint64_t)bin << series->bin_shift, (uint64_t)series->end_ns);
}

static void widen_bins(LinkSeries *series) {
    for (int32_t link = 0; link < series->links; link++) {
        double *bins = bins_of(series, link);
        for (int32_t bin = 1; series->totals[link] > 0 && bin < series->bins; bin++) {
            bins[bin / 2] += bins[bin];
            bins[bin] = 0;
        }
    }
    series->bin_shift++;
}

void link_series_add(LinkSeries *series, int32_t link, int64_t from_ns, int64_t until_ns, double bytes) {
    // Traffic that takes no time counts in the nanosecond before.
    until_ns = MAX(until_ns, 1);
    from_ns = MIN(from_ns, until_ns - 1);
    series->end_ns = MAX(series->end_ns, until_ns);
    while (bin_before(series, until_ns) >= series->bins)
        widen_bins(series);
    series->totals[link] += bytes;
    double *bins = bins_of(series, link);
    double rate = bytes / (double)(until_ns - from_ns);
    for (int64_t bin = bin_at(series, from_ns); from_ns < until_ns; bin++) {
        int64_t next_ns = MIN(bin_start_ns(series, bin + 1), until_ns);
        bins[bin] += rate * (double)(next_ns - from_ns);
        from_ns = next_ns;
    }
}

static double bin_rate(const LinkSeries *series, const double *bins, int64_t bin) {
    return bins[bin] / (double)(bin_start_ns(series, bin + 1) - bin_start_ns(series, bin));
}

bool link_series_next(const LinkSeries *series, int32_t link, Stretch *stretch) {
    if (stretch->end_ns == series->end_ns || series->totals[link] == 0)
        return false;
    const double *bins = bins_of(series, link);
    int64_t last = bin_before(series, series->end_ns);
    int64_t bin = bin_at(series, stretch->end_ns);
    while (bin <= last && bins[bin] == 0)
        bin++;
    if (bin > last)
        return false;
    *stretch = (Stretch){.start_ns = bin_start_ns(series, bin)};
    double rate = bin_rate(series, bins, bin);
    do
        stretch->bytes += bins[bin++];
    while (bin <= last && fabs(bin_rate(series, bins, bin) - rate) <= rate * SAME_RATE_TOLERANCE);
    stretch->end_ns = bin_start_ns(series, bin);
    return true;
}
