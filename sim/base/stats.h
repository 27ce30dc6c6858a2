// Robust statistics of samples.
#pragma once

#include "base/vec.h"

typedef VEC(double) Samples;

// The value below which `share` of the samples lie, or `otherwise` if there are none. Reorders the samples.
double samples_quantile(Samples *samples, double share, double otherwise);
