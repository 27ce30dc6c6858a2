// What every C test needs: cmocka, an arena and a scratch folder for each test, and assertions on our errors.
//
//     TEST(reads_a_file) {                       // the body has `arena` and `error`
//         const char *path = scratch_write(arena, "a.json", "{");
//         ASSERT_FAILS(json_read_file(arena, path, &json, error), STATUS_BAD_INPUT, "a.json", "line 1");
//     }
//
//     int main(void) {
//         return RUN_TESTS(cmocka_unit_test(reads_a_file));
//     }
#pragma once

// cmocka.h needs these before it.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"

typedef void TestBody(Arena *arena, Error *error);

// Runs `body` inside arena_run. The test fails if the arena is exhausted.
void test_in_arena(TestBody *body);

#define TEST(name)                                                                                                     \
    static void name##_body(Arena *arena, Error *error);                                                               \
    static void name(void **state __attribute__((unused))) {                                                           \
        test_in_arena(name##_body);                                                                                    \
    }                                                                                                                  \
    static void name##_body(Arena *arena __attribute__((unused)), Error *error __attribute__((unused)))

#define RUN_TESTS(...)                                                                                                 \
    _cmocka_run_group_tests(__FILE__, (const struct CMUnitTest[]){__VA_ARGS__},                                        \
                            LENGTH(((const struct CMUnitTest[]){__VA_ARGS__})), NULL, NULL)

// A new, empty folder that goes, with all that is in it, when the arena goes.
const char *scratch_folder(Arena *arena);
// The path of `name` in a new scratch folder. For a second file there, use path_beside and file_write.
const char *scratch_path(Arena *arena, const char *name);
// Writes `text` to a scratch_path and returns the path.
const char *scratch_write(Arena *arena, const char *name, const char *text);
// A path that ends in ".gz" is compressed.
void file_write(const char *path, const void *bytes, size_t size);

// `text` with each ' turned into ", so that JSON in a test needs no backslashes.
char *double_quoted(Arena *arena, const char *text);

// These two use the `error` in scope. ASSERT_FAILS takes the status, then texts that the message must contain.
#define ASSERT_OK(call) check_status(call, STATUS_OK, error, (const char *[]){NULL}, __FILE__, __LINE__)
#define ASSERT_FAILS(call, status, ...)                                                                                \
    check_status(call, status, error, (const char *[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)
#define ASSERT_CONTAINS(text, part) check_contains(text, part, __FILE__, __LINE__)
// The tolerance is absolute. NaN is near nothing.
#define ASSERT_NEAR(value, expected, tolerance)                                                                        \
    check_near((double)(value), (double)(expected), (double)(tolerance), __FILE__, __LINE__)

// Ends the test. Unlike cmocka's own failures, analysers know that it does not return.
_Noreturn void test_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
void check_contains(const char *text, const char *part, const char *file, int line);
void check_near(double value, double expected, double tolerance, const char *file, int line);

// Inline, so that analysers see that a call's outputs are set after ASSERT_OK.
static inline void check_status(Status status, Status expected, const Error *error, const char *const *parts,
                                const char *file, int line) {
    if (status != expected)
        test_fail(file, line, "status %d, expected %d; the last message was: %s", status, expected, error->message);
    for (; *parts; parts++)
        check_contains(error->message, *parts, file, line);
}
