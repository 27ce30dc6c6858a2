#include "support/support.h"

typedef struct {
    char order[8];
    int32_t count;
} Log;

typedef struct {
    Log *log;
    char letter;
} Entry;

static void log_entry(void *resource) {
    Entry *entry = resource;
    entry->log->order[entry->log->count++] = entry->letter;
}

static void *defer_letter(Arena *arena, Log *log, char letter) {
    Entry *entry = ARENA_NEW(arena, Entry, 1);
    *entry = (Entry){log, letter};
    return arena_defer(arena, log_entry, entry);
}

static Status defer_and_fail(Arena *arena, void *log, Error *error) {
    defer_letter(arena, log, 'a');
    defer_letter(arena_child_new(arena), log, 'b');
    defer_letter(arena, log, 'c');
    return FAIL(error, STATUS_BAD_INPUT, "the job's own message");
}

TEST(cleanups_run_last_first_and_the_status_comes_back) {
    Log log = {0};
    ASSERT_FAILS(arena_run(defer_and_fail, &log, error), STATUS_BAD_INPUT, "the job's own message");
    assert_string_equal(log.order, "cba");
}

static Status release_early(Arena *arena, void *log, Error *error) {
    (void)error;
    void *first = defer_letter(arena, log, 'a');
    Arena *child = arena_child_new(arena);
    defer_letter(child, log, 'b');
    defer_letter(arena, log, 'c');
    arena_release(first);
    arena_child_free(child);
    arena_release(NULL);
    return STATUS_OK;
}

TEST(what_is_released_early_is_cleaned_up_once) {
    Log log = {0};
    ASSERT_OK(arena_run(release_early, &log, error));
    assert_string_equal(log.order, "abc");
}

static Status ask_too_much(Arena *arena, void *log, Error *error) {
    (void)error;
    defer_letter(arena, log, 'a');
    // The product wraps round to 8.
    arena_alloc(arena_child_new(arena), SIZE_MAX / 8 + 2, 8);
    return STATUS_OK;
}

TEST(exhaustion_ends_the_inner_job_only) {
    Log log = {0};
    ASSERT_FAILS(arena_run(ask_too_much, &log, error), STATUS_FAILED, "ran out of memory");
    assert_string_equal(log.order, "a");
    assert_string_equal(text_format(arena, "%s %d", "still", 1), "still 1");
}

TEST(memory_is_zeroed_and_aligned) {
    const int64_t zeros[100] = {0};
    int64_t *numbers = ARENA_NEW(arena, int64_t, 100);
    assert_memory_equal(numbers, zeros, sizeof zeros);
    assert_int_equal((uintptr_t)numbers % _Alignof(max_align_t), 0);
}

TEST(vectors_that_grow_in_turn_keep_their_items) {
    IntVec up = {0};
    IntVec down = {0};
    for (int32_t i = 0; i < 1000; i++) {
        VEC_PUSH(arena, up, i);
        VEC_PUSH(arena, down, -i);
    }
    assert_int_equal(up.count, 1000);
    for (int32_t i = 0; i < 1000; i++)
        assert_true(up.items[i] == i && down.items[i] == -i);
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(cleanups_run_last_first_and_the_status_comes_back),
                     cmocka_unit_test(what_is_released_early_is_cleaned_up_once),
                     cmocka_unit_test(exhaustion_ends_the_inner_job_only),
                     cmocka_unit_test(memory_is_zeroed_and_aligned),
                     cmocka_unit_test(vectors_that_grow_in_turn_keep_their_items));
}
