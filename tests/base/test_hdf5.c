#include <hdf5.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hdf5_file.h"
#include "support/support.h"

typedef enum { SIDE_HOST, SIDE_DEVICE } Side;
static const char *const SIDES[] = {"host", "device", NULL};

typedef struct {
    int64_t start_ns;
    double flops;
    int32_t parent;
    bool blocks;
    Side side;
} Row;

typedef VEC(Row) Rows;

static const Field ROW_FIELDS[] = {
    {"start", MEMBER(Row, start_ns), UNIT_NS},        {"flops", MEMBER(Row, flops)},
    {"parent", MEMBER(Row, parent), .initial = NONE}, {"blocks", MEMBER(Row, blocks)},
    {"side", MEMBER(Row, side), .choices = SIDES},
};
static const Schema ROW = SCHEMA(Row, ROW_FIELDS);

static const Row TWO_ROWS[] = {{.parent = NONE}, {.start_ns = 5, .side = SIDE_DEVICE}};

static const char *save(Arena *arena, const Row *rows, int32_t count, Error *error) {
    Arena *scratch = arena_child_new(arena);
    const char *path = scratch_path(arena, "t.h5");
    Hdf5Writer *writer = hdf5_writer_new(scratch, "test file", 2);
    hdf5_write_table(writer, "/rows", &ROW, rows, count);
    hdf5_write_bytes(writer, "/names", "a\0b", 3);
    Output *output = NULL;
    ASSERT_OK(output_open(scratch, path, &output, error));
    ASSERT_OK(hdf5_writer_save(writer, output, error));
    ASSERT_OK(output_commit(output, error));
    arena_child_free(scratch);
    return path;
}

static Status load(Arena *arena, const char *path, Rows *rows, Error *error) {
    Hdf5Reader *reader = NULL;
    TRY(hdf5_reader_open(arena, path, "test file", 2, &reader, error));
    return hdf5_read_table(reader, arena, "/rows", &ROW, rows, error);
}

TEST(a_table_of_several_chunks_comes_back_exactly) {
    Rows rows = {0};
    // Odd times above 2^53 would not survive a double.
    for (int32_t i = 0; i < 70000; i++)
        VEC_PUSH(arena, rows, (Row){(INT64_C(1) << 55) + i, 1e19 / (i + 1), i - 1, i % 3 == 0, i % 2});
    Rows read = {0};
    ASSERT_OK(load(arena, save(arena, rows.items, rows.count, error), &read, error));
    assert_int_equal(read.count, rows.count);
    for (int32_t i = 0; i < rows.count; i++) {
        Row a = rows.items[i];
        Row b = read.items[i];
        assert_true(a.start_ns == b.start_ns && a.flops == b.flops && a.parent == b.parent && a.blocks == b.blocks &&
                    a.side == b.side);
    }
}

TEST(an_empty_table_and_bytes_come_back) {
    const char *path = save(arena, NULL, 0, error);
    assert_true(hdf5_is_file(path));
    assert_false(hdf5_is_file(scratch_write(arena, "t.h5", "{\"ops\": []}")));
    Hdf5Reader *reader = NULL;
    Rows rows = {.count = 1};
    char *bytes = NULL;
    size_t size = 0;
    ASSERT_OK(hdf5_reader_open(arena, path, "test file", 3, &reader, error));
    ASSERT_OK(hdf5_read_table(reader, arena, "/rows", &ROW, &rows, error));
    ASSERT_OK(hdf5_read_bytes(reader, arena, "/names", &bytes, &size, error));
    assert_int_equal(rows.count, 0);
    assert_int_equal(size, 3);
    assert_memory_equal(bytes, "a\0b", 4);
    ASSERT_FAILS(hdf5_read_table(reader, arena, "/gone", &ROW, &rows, error), STATUS_BAD_INPUT, "/gone", "missing");
}

TEST(equal_contents_give_equal_bytes_a_second_later) {
    char *images[2];
    size_t sizes[2];
    for (unsigned i = 0; i < 2; i++) {
        sleep(i);
        ASSERT_OK(file_read(arena, save(arena, TWO_ROWS, 2, error), 1000000, &images[i], &sizes[i], error));
    }
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(images[0], images[1], sizes[0]);
}

TEST(another_format_a_newer_version_and_a_cut_off_file_are_refused) {
    const char *path = save(arena, TWO_ROWS, 2, error);
    Arena *scratch = arena_child_new(arena);
    Hdf5Reader *reader = NULL;
    ASSERT_FAILS(hdf5_reader_open(scratch, path, "trace", 2, &reader, error), STATUS_BAD_INPUT,
                 "t.h5: holds \"test file\", not a trace");
    ASSERT_FAILS(hdf5_reader_open(scratch, path, "test file", 1, &reader, error), STATUS_BAD_INPUT, "version 2",
                 "update dryepoch");
    arena_child_free(scratch);
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    assert_int_equal(truncate(path, facts.st_size - 1), 0);
    ASSERT_FAILS(hdf5_reader_open(arena, path, "test file", 2, &reader, error), STATUS_BAD_INPUT, "t.h5", "cut off");
}

TEST(a_value_out_of_its_range_is_refused) {
    Rows rows = {0};
    ASSERT_FAILS(load(arena, save(arena, (Row[]){{0}, {.side = 2}}, 2, error), &rows, error), STATUS_BAD_INPUT,
                 "/rows/side[1]: is out of range");
    ASSERT_FAILS(load(arena, save(arena, &(Row){.parent = -2}, 1, error), &rows, error), STATUS_BAD_INPUT,
                 "/rows/parent[0]: is out of range");
}

static hid_t open_without_column(const char *path) {
    hid_t file = H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT);
    assert_true(H5Ldelete(file, "/rows/start", H5P_DEFAULT) >= 0);
    return file;
}

// A file whose `start` column is made anew with these properties, which this closes.
static const char *with_column(Arena *arena, hid_t creation, hsize_t length, Error *error) {
    const char *path = save(arena, TWO_ROWS, 2, error);
    hid_t file = open_without_column(path);
    hid_t space = H5Screate_simple(1, &length, NULL);
    hid_t dataset = H5Dcreate2(file, "/rows/start", H5T_NATIVE_INT64, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    assert_true(H5Dwrite(dataset, H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, (int64_t[]){1, 2, 3}) >= 0);
    H5Dclose(dataset);
    H5Sclose(space);
    H5Pclose(creation);
    H5Fclose(file);
    return path;
}

TEST(a_column_must_have_the_right_length_and_be_stored_plainly) {
    Rows rows = {0};
    ASSERT_OK(load(arena, with_column(arena, H5Pcreate(H5P_DATASET_CREATE), 2, error), &rows, error));
    assert_int_equal(rows.items[1].start_ns, 2);
    ASSERT_FAILS(load(arena, with_column(arena, H5Pcreate(H5P_DATASET_CREATE), 3, error), &rows, error),
                 STATUS_BAD_INPUT, "/rows/start", "wrong length");

    hid_t external = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_external(external, scratch_path(arena, "outside"), 0, 2 * sizeof(int64_t));
    ASSERT_FAILS(load(arena, with_column(arena, external, 2, error), &rows, error), STATUS_BAD_INPUT, "/rows/start",
                 "not stored plainly");

    hid_t filtered = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(filtered, 1, &(hsize_t){2});
    H5Pset_filter(filtered, H5Z_FILTER_RESERVED, H5Z_FLAG_OPTIONAL, 0, NULL);
    ASSERT_FAILS(load(arena, with_column(arena, filtered, 2, error), &rows, error), STATUS_BAD_INPUT, "/rows/start",
                 "not stored plainly");
}

TEST(a_link_to_another_file_is_refused) {
    const char *other = save(arena, TWO_ROWS, 2, error);
    const char *path = save(arena, TWO_ROWS, 2, error);
    hid_t file = open_without_column(path);
    assert_true(H5Lcreate_external(other, "/rows/start", file, "/rows/start", H5P_DEFAULT, H5P_DEFAULT) >= 0);
    H5Fclose(file);
    Rows rows = {0};
    ASSERT_FAILS(load(arena, path, &rows, error), STATUS_BAD_INPUT, "external or symbolic link");
}

TEST(an_absurd_row_count_is_refused_before_anything_is_allocated) {
    const char *path = save(arena, TWO_ROWS, 2, error);
    hid_t file = H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT);
    hid_t group = H5Gopen2(file, "/rows", H5P_DEFAULT);
    hid_t attribute = H5Aopen(group, "rows", H5P_DEFAULT);
    assert_true(H5Awrite(attribute, H5T_NATIVE_INT32, &(int32_t){INT32_MAX}) >= 0);
    H5Aclose(attribute);
    H5Gclose(group);
    H5Fclose(file);
    Rows rows = {0};
    ASSERT_FAILS(load(arena, path, &rows, error), STATUS_BAD_INPUT, "expands beyond the limit");
}

TEST(a_failed_write_is_reported_when_saving) {
    Hdf5Writer *writer = hdf5_writer_new(arena, "test file", 1);
    hdf5_write_text(writer, "/no/such/group", "text");
    hdf5_write_text(writer, "/fine", "text");
    Output *output = NULL;
    ASSERT_OK(output_open(arena, scratch_path(arena, "t.h5"), &output, error));
    ASSERT_FAILS(hdf5_writer_save(writer, output, error), STATUS_FAILED, "t.h5: HDF5 could not build the file");
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(a_table_of_several_chunks_comes_back_exactly),
                     cmocka_unit_test(an_empty_table_and_bytes_come_back),
                     cmocka_unit_test(equal_contents_give_equal_bytes_a_second_later),
                     cmocka_unit_test(another_format_a_newer_version_and_a_cut_off_file_are_refused),
                     cmocka_unit_test(a_value_out_of_its_range_is_refused),
                     cmocka_unit_test(a_column_must_have_the_right_length_and_be_stored_plainly),
                     cmocka_unit_test(a_link_to_another_file_is_refused),
                     cmocka_unit_test(an_absurd_row_count_is_refused_before_anything_is_allocated),
                     cmocka_unit_test(a_failed_write_is_reported_when_saving));
}
