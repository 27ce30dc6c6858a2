#include "base/random.h"

#include <gsl/gsl_randist.h>
#include <math.h>

#include "base/idmap.h"

const char *const DISTRIBUTION_NAMES[] = {"constant",    "uniform", "normal", "lognormal",
                                          "exponential", "gamma",   "pareto", NULL};

// SplitMix64 as a GSL generator: seeding is one word, so each draw can have a stream of its own.
static uint64_t next_bits(void *state) {
    return hash_mix(*(uint64_t *)state += 0x9e3779b97f4a7c15U);
}

static unsigned long next_word(void *state) {
    return (unsigned long)(next_bits(state) >> 32U);
}

static double next_fraction(void *state) {
    return (double)(next_bits(state) >> 11U) * 0x1p-53;
}

static const gsl_rng_type SPLITMIX = {"splitmix64", UINT32_MAX, 0, sizeof(uint64_t), NULL, next_word, next_fraction};

static uint64_t state_of(RandomKey key) {
    const int64_t parts[] = {key.seed, key.purpose, key.device, key.step, key.item};
    uint64_t state = 0;
    for (int32_t i = 0; i < LENGTH(parts); i++)
        state = next_bits(&state) ^ (uint64_t)parts[i];
    return hash_mix(state);
}

double random_uniform(RandomKey key) {
    uint64_t state = state_of(key);
    return next_fraction(&state);
}

double random_draw(RandomKey key, const Distribution *distribution) {
    uint64_t state = state_of(key);
    const gsl_rng stream = {&SPLITMIX, &state};
    double mean = distribution->mean;
    double sd = distribution->sd;
    if (distribution->kind == DISTRIBUTION_EXPONENTIAL)
        return gsl_ran_exponential(&stream, mean);
    if (sd == 0 || mean == 0)
        return mean;
    double spread = (sd / mean) * (sd / mean);
    switch (distribution->kind) {
    case DISTRIBUTION_UNIFORM:
        return gsl_ran_flat(&stream, mean - sqrt(3) * sd, mean + sqrt(3) * sd);
    case DISTRIBUTION_NORMAL:
        return mean + gsl_ran_gaussian(&stream, sd);
    case DISTRIBUTION_LOGNORMAL:
        return gsl_ran_lognormal(&stream, log(mean) - log1p(spread) / 2, sqrt(log1p(spread)));
    case DISTRIBUTION_GAMMA:
        return gsl_ran_gamma(&stream, 1 / spread, mean * spread);
    case DISTRIBUTION_PARETO: {
        double shape = 1 + sqrt(1 + 1 / spread);
        return gsl_ran_pareto(&stream, shape, mean * (shape - 1) / shape);
    }
    default:
        return mean;
    }
}
