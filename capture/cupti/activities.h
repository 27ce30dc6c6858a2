// Which records CUPTI is asked for.
#pragma once

#include <stdbool.h>

#include "cupti/binding.h"

// Fails only if kernels or runtime calls cannot be recorded. `is_late` says that CUDA is already initialised.
CUptiResult activities_enable(const Cupti *cupti, bool is_late);
void activities_disable(const Cupti *cupti);
