#include <gsl/gsl_statistics_double.h>
#include <math.h>

#include "base/idmap.h"
#include "base/random.h"
#include "base/stats.h"
#include "support/support.h"

enum { DRAWS = 100000 };

static Samples draw_many(Arena *arena, Distribution distribution) {
    Samples samples = {0};
    for (int32_t i = 0; i < DRAWS; i++)
        VEC_PUSH(arena, samples, random_draw((RandomKey){.seed = 1, .item = i}, &distribution));
    return samples;
}

// Each has a mean of 10. The quantiles are the textbook's, for that mean and standard deviation.
TEST(each_distribution_has_its_mean_spread_and_shape) {
    const double pareto_shape = 1 + sqrt(26);
    const struct {
        DistributionKind kind;
        double sd, share, quantile;
    } cases[] = {
        {DISTRIBUTION_CONSTANT, 0, 0.5, 10},
        {DISTRIBUTION_UNIFORM, 2, 0.75, 10 + sqrt(3)},
        {DISTRIBUTION_NORMAL, 2, 0.75, 10 + 2 * 0.6745},
        {DISTRIBUTION_LOGNORMAL, 5, 0.5, 10 / sqrt(1.25)},
        {DISTRIBUTION_EXPONENTIAL, 10, 0.5, 10 * log(2)},
        {DISTRIBUTION_GAMMA, 5, 0.5, 2.5 * 3.6721}, // shape 4, scale 2.5
        {DISTRIBUTION_PARETO, 2, 0.5, 10 * (pareto_shape - 1) / pareto_shape * pow(2, 1 / pareto_shape)},
    };
    for (int32_t i = 0; i < LENGTH(cases); i++) {
        Samples samples = draw_many(arena, (Distribution){cases[i].kind, 10, cases[i].sd});
        double standard_error = cases[i].sd / sqrt(DRAWS);
        ASSERT_NEAR(gsl_stats_mean(samples.items, 1, DRAWS), 10, 4 * standard_error);
        ASSERT_NEAR(gsl_stats_sd(samples.items, 1, DRAWS), cases[i].sd, 0.04 * cases[i].sd);
        ASSERT_NEAR(samples_quantile(&samples, cases[i].share, NAN), cases[i].quantile, 6 * standard_error);
    }
}

// SplitMix64's published first output, from the state 0.
TEST(the_mixer_is_splitmix64) {
    assert_true(hash_mix(0x9e3779b97f4a7c15U) == 0xe220a8397b1dcdafU);
}

TEST(a_draw_depends_on_its_key_alone) {
    const RandomKey key = {1, PURPOSE_JITTER, 2, 3, 4};
    double first = random_uniform(key);
    const RandomKey others[] = {
        {0, PURPOSE_JITTER, 2, 3, 4}, {1, PURPOSE_POLICY, 2, 3, 4}, {1, PURPOSE_JITTER, 0, 3, 4},
        {1, PURPOSE_JITTER, 2, 0, 4}, {1, PURPOSE_JITTER, 2, 3, 0}, {1, PURPOSE_JITTER, 3, 2, 4},
    };
    for (int32_t i = 0; i < LENGTH(others); i++)
        assert_true(random_uniform(others[i]) != first);
    ASSERT_NEAR(random_uniform(key), first, 0);
}

TEST(neighbouring_devices_and_steps_are_uncorrelated) {
    double *device0 = ARENA_NEW(arena, double, DRAWS);
    double *device1 = ARENA_NEW(arena, double, DRAWS);
    for (int32_t step = 0; step < DRAWS; step++) {
        device0[step] = random_uniform((RandomKey){.device = 0, .step = step});
        device1[step] = random_uniform((RandomKey){.device = 1, .step = step});
        assert_true(device0[step] >= 0 && device0[step] < 1);
    }
    ASSERT_NEAR(gsl_stats_mean(device0, 1, DRAWS), 0.5, 4 / sqrt(12.0 * DRAWS));
    ASSERT_NEAR(gsl_stats_correlation(device0, 1, device1, 1, DRAWS), 0, 4 / sqrt(DRAWS));
    ASSERT_NEAR(gsl_stats_lag1_autocorrelation(device0, 1, DRAWS), 0, 4 / sqrt(DRAWS));
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(each_distribution_has_its_mean_spread_and_shape),
                     cmocka_unit_test(the_mixer_is_splitmix64), cmocka_unit_test(a_draw_depends_on_its_key_alone),
                     cmocka_unit_test(neighbouring_devices_and_steps_are_uncorrelated));
}
