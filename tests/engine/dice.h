// Seeded whole numbers for tests on random input.
#pragma once

#include "base/idmap.h"

typedef struct {
    uint64_t state;
} Dice;

// From `low` to `high`, inclusive.
static inline int32_t roll(Dice *dice, int32_t low, int32_t high) {
    dice->state += 0x9e3779b97f4a7c15U;
    return low + (int32_t)(hash_mix(dice->state) % (uint64_t)(high - low + 1));
}

static inline bool one_in(Dice *dice, int32_t count) {
    return roll(dice, 1, count) == 1;
}
