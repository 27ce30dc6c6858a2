#include "support/support.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

static Status run_body(Arena *arena, void *context, Error *error) {
    TestBody **body = context;
    (*body)(arena, error);
    return STATUS_OK;
}

void test_in_arena(TestBody *body) {
    Error *error = &(Error){0};
    ASSERT_OK(arena_run(run_body, &body, error));
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void remove_folder(void *path) {
    enum { OPEN_FOLDERS = 8 };
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_folder(Arena *arena) {
    const char *parent = getenv("TMPDIR");
    char *path = text_format(arena, "%s/dryepoch-test-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(path));
    arena_defer(arena, remove_folder, path);
    return path;
}

const char *scratch_path(Arena *arena, const char *name) {
    return text_format(arena, "%s/%s", scratch_folder(arena), name);
}

const char *scratch_write(Arena *arena, const char *name, const char *text) {
    const char *path = scratch_path(arena, name);
    file_write(path, text, strlen(text));
    return path;
}

void file_write(const char *path, const void *bytes, size_t size) {
    gzFile file = gzopen(path, text_ends(path, ".gz") ? "wb" : "wbT");
    assert_non_null(file);
    assert_int_equal(gzfwrite(bytes, 1, size, file), size);
    assert_int_equal(gzclose(file), Z_OK);
}

char *double_quoted(Arena *arena, const char *text) {
    char *copy = text_copy(arena, text);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return copy;
}

void test_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (!text || !text_contains(text, part))
        test_fail(file, line, "expected \"%s\" in: %s", part, text ? text : "(NULL)");
}

void check_near(double value, double expected, double tolerance, const char *file, int line) {
    if (!(fabs(value - expected) <= tolerance))
        test_fail(file, line, "%.17g is not within %g of %.17g", value, tolerance, expected);
}
