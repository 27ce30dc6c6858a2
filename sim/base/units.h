// Quantities as people write them ("2.5us", "80 GiB", "400Gb/s") and as people read them.
#pragma once

#include <stdint.h>

#include "base/error.h"

// What a stored number measures. In text, both kinds of time are seconds unless they carry a unit.
typedef enum { UNIT_NONE, UNIT_NS, UNIT_SECONDS, UNIT_BYTES, UNIT_BYTES_PER_S } Unit;

// Bounds on one quantity, low enough that sums of many stay inside int64: about 3 years, and 1 PB.
#define MAX_TIME_NS 1e17
#define MAX_BYTES 1e15

// The quantity in `text`, in `unit`.
Status units_parse(const char *text, Unit unit, double *value, Error *error);

// "ns", "s", "bytes", "bytes/s" or "".
const char *units_symbol(Unit unit);

static inline double units_seconds(int64_t time_ns) {
    return (double)time_ns / 1e9;
}

// Four significant digits and a scaled unit. Use as `units_show(x, UNIT_BYTES).text` within one expression.
typedef struct {
    char text[32];
} Shown;

Shown units_show(double value, Unit unit);

#define SHOW_NS(time_ns) (units_show((double)(time_ns), UNIT_NS).text)
#define SHOW_BYTES(bytes) (units_show((double)(bytes), UNIT_BYTES).text)
