#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "support/support.h"

static const char *contents(Arena *arena, const char *path, Error *error) {
    char *text = NULL;
    size_t size = 0;
    ASSERT_OK(file_read(arena, path, 1000000, &text, &size, error));
    assert_int_equal(size, strlen(text));
    return text;
}

static size_t files_beside(Arena *arena, const char *path) {
    glob_t found = {0};
    glob(path_beside(arena, path, "*"), 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static Output *write_new(Arena *arena, const char *path, Error *error) {
    Output *output = NULL;
    ASSERT_OK(output_open(arena, path, &output, error));
    fputs("new", output->stream);
    return output;
}

TEST(plain_and_gzipped_files_are_read_up_to_the_limit) {
    const char *text = text_format(arena, "%0300000d", 7);
    const char *const paths[] = {scratch_write(arena, "a", text), scratch_write(arena, "a.gz", text)};
    for (int32_t i = 0; i < LENGTH(paths); i++) {
        char *read = NULL;
        size_t size = 0;
        ASSERT_OK(file_read(arena, paths[i], 300000, &read, &size, error));
        assert_true(text_equal(read, text));
        ASSERT_FAILS(file_read(arena, paths[i], 299999, &read, &size, error), STATUS_BAD_INPUT, "limit of 300 kB");
    }
}

TEST(only_regular_files_are_read_or_replaced) {
    const char *pipe = scratch_path(arena, "pipe");
    assert_int_equal(mkfifo(pipe, 0600), 0);
    gzFile file = NULL;
    Output *output = NULL;
    ASSERT_FAILS(file_open(arena, pipe, &file, error), STATUS_BAD_INPUT, pipe, "name a regular file");
    ASSERT_FAILS(file_open(arena, scratch_path(arena, "gone"), &file, error), STATUS_BAD_INPUT, "gone: cannot open");
    ASSERT_FAILS(output_open(arena, pipe, &output, error), STATUS_BAD_INPUT, "not a regular file");
    ASSERT_FAILS(output_open(arena, scratch_path(arena, "no/out"), &output, error), STATUS_BAD_INPUT,
                 "no/out: cannot write");
}

TEST(an_earlier_file_stays_until_the_commit) {
    const char *path = scratch_write(arena, "out", "old");
    Output *output = write_new(arena, path, error);
    ASSERT_OK(output_finish(output, error));
    assert_string_equal(contents(arena, path, error), "old");
    ASSERT_OK(output_commit(output, error));
    assert_string_equal(contents(arena, path, error), "new");
    assert_int_equal(files_beside(arena, path), 1);
}

TEST(an_abandoned_output_leaves_nothing) {
    const char *path = scratch_write(arena, "out", "old");
    Arena *job = arena_child_new(arena);
    write_new(job, path, error);
    write_new(job, path, error);
    assert_int_equal(files_beside(arena, path), 3);
    arena_child_free(job);
    assert_int_equal(files_beside(arena, path), 1);
    assert_string_equal(contents(arena, path, error), "old");
}

TEST(a_failed_write_keeps_the_earlier_file) {
    const char *path = scratch_write(arena, "out", "old");
    Output *output = write_new(arena, path, error);
    // A limit on this process's file sizes stands in for a full disk.
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, limit.rlim_max});
    Status status = output_commit(output, error);
    setrlimit(RLIMIT_FSIZE, &limit);
    ASSERT_FAILS(status, STATUS_FAILED, "out: cannot write", "free space");
    assert_string_equal(contents(arena, path, error), "old");
}

TEST(writing_to_a_link_replaces_its_target) {
    const char *target = scratch_write(arena, "target", "old");
    const char *link = scratch_path(arena, "link");
    assert_int_equal(symlink(target, link), 0);
    ASSERT_OK(output_commit(write_new(arena, link, error), error));
    assert_string_equal(contents(arena, target, error), "new");
    assert_true(path_same_file(link, target));
    assert_false(path_same_file(link, scratch_write(arena, "target", "new")));
}

TEST(paths_are_relative_to_the_file_that_names_them) {
    assert_string_equal(path_beside(arena, "a/b/scenario.json", "../t.h5"), "a/b/../t.h5");
    assert_string_equal(path_beside(arena, "scenario.json", "t.h5"), "t.h5");
    assert_string_equal(path_beside(arena, "a/scenario.json", "/t.h5"), "/t.h5");
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(plain_and_gzipped_files_are_read_up_to_the_limit),
                     cmocka_unit_test(only_regular_files_are_read_or_replaced),
                     cmocka_unit_test(an_earlier_file_stays_until_the_commit),
                     cmocka_unit_test(an_abandoned_output_leaves_nothing),
                     cmocka_unit_test(a_failed_write_keeps_the_earlier_file),
                     cmocka_unit_test(writing_to_a_link_replaces_its_target),
                     cmocka_unit_test(paths_are_relative_to_the_file_that_names_them));
}
