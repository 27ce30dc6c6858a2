// Loading policies from text, for the tests of sim/policy.
#pragma once

#include "policy/policy.h"
#include "support/support.h"

// Loads `use` as a scenario at `scenario_path` would. `settings` is JSON written with single quotes.
Status load_policy(Arena *arena, const char *scenario_path, const char *use, const char *settings, int64_t seed,
                   Policy **policy, Error *error);
// Saves `source` as mine.lua beside a scenario s.json, and loads it with seed 1.
Status load_source(Arena *arena, const char *source, const char *settings, Policy **policy, Error *error);

// A policy that runs `code` while it loads, and then does nothing.
const char *source_running(Arena *arena, const char *code);
// What the policy has printed, with "|" between lines.
const char *printed_lines(Arena *arena, const Policy *policy);

// Runs `code` at the top of a policy's file. These use the `arena` and `error` in scope.
#define ASSERT_PRINTS(code, expected)                                                                                  \
    do {                                                                                                               \
        Policy *printer = NULL;                                                                                        \
        ASSERT_OK(load_source(arena, source_running(arena, code), "{}", &printer, error));                             \
        assert_string_equal(printed_lines(arena, printer), expected);                                                  \
    } while (0)
#define ASSERT_REFUSED(code, ...)                                                                                      \
    ASSERT_FAILS(load_source(arena, source_running(arena, code), "{}", &(Policy *){NULL}, error), STATUS_BAD_INPUT,    \
                 __VA_ARGS__)
