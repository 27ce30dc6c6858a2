#include "base/stats.h"

#include <gsl/gsl_statistics_double.h>

double samples_quantile(Samples *samples, double share, double otherwise) {
    if (samples->count == 0)
        return otherwise;
    return gsl_stats_select(samples->items, 1, (size_t)samples->count, (size_t)(share * (samples->count - 1)));
}
