#include <hdf5.h>

#include "base/hdf5_file.h"
#include "base/text.h"

// The fastest level: shuffled columns compress well without more effort.
enum { CHUNK_BYTES = 1 << 18, DEFLATE_LEVEL = 1, IMAGE_INCREMENT_BYTES = 1 << 20 };

struct Hdf5Writer {
    Arena *arena;
    hid_t file;
    bool failed;
};

static hid_t checked(Hdf5Writer *writer, hid_t result) {
    writer->failed |= result < 0;
    return result;
}

static void close_file(void *resource) {
    H5Fclose(((Hdf5Writer *)resource)->file);
}

static hid_t untimed_properties(Hdf5Writer *writer, hid_t class) {
    hid_t properties = checked(writer, H5Pcreate(class));
    checked(writer, H5Pset_obj_track_times(properties, false));
    return properties;
}

// h5py reads a variable-length string as str, and a fixed-length one as bytes.
static hid_t text_type(Hdf5Writer *writer, size_t size) {
    hid_t type = checked(writer, H5Tcopy(H5T_C_S1));
    checked(writer, H5Tset_size(type, size));
    checked(writer, H5Tset_cset(type, H5T_CSET_UTF8));
    checked(writer, H5Tset_strpad(type, size == H5T_VARIABLE ? H5T_STR_NULLTERM : H5T_STR_NULLPAD));
    return type;
}

static void put_attribute(Hdf5Writer *writer, hid_t owner, const char *name, hid_t type, const void *value) {
    hid_t space = checked(writer, H5Screate(H5S_SCALAR));
    hid_t attribute = checked(writer, H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
    checked(writer, H5Awrite(attribute, type, value));
    H5Aclose(attribute);
    H5Sclose(space);
}

static void put_text_attribute(Hdf5Writer *writer, hid_t owner, const char *name, const char *text) {
    hid_t type = text_type(writer, H5T_VARIABLE);
    put_attribute(writer, owner, name, type, &text);
    H5Tclose(type);
}

Hdf5Writer *hdf5_writer_new(Arena *arena, const char *format, int32_t format_version) {
    Hdf5Writer *writer = ARENA_NEW(arena, Hdf5Writer, 1);
    writer->arena = arena;
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    // The name is never opened, but must differ between files that are open together.
    const char *name = text_format(arena, "/dev/null/%p", (void *)writer);
    hid_t access = checked(writer, H5Pcreate(H5P_FILE_ACCESS));
    checked(writer, H5Pset_fapl_core(access, IMAGE_INCREMENT_BYTES, false));
    checked(writer, H5Pset_fclose_degree(access, H5F_CLOSE_STRONG));
    // The old superblock: HDF5 1.10 gives the new one a timestamp, and a wrong checksum in H5Fget_file_image.
    checked(writer, H5Pset_libver_bounds(access, H5F_LIBVER_EARLIEST, H5F_LIBVER_V18));
    hid_t creation = untimed_properties(writer, H5P_FILE_CREATE);
    checked(writer, H5Pset_istore_k(creation, 2)); // the default index costs 2 kB a column
    writer->file = checked(writer, H5Fcreate(name, H5F_ACC_TRUNC, creation, access));
    H5Pclose(creation);
    H5Pclose(access);
    arena_defer(arena, close_file, writer);
    // The rest in the 1.8 layout, which has checksums on its metadata and which every HDF5 in use reads.
    checked(writer, H5Fset_libver_bounds(writer->file, H5F_LIBVER_V18, H5F_LIBVER_V18));
    put_text_attribute(writer, writer->file, "format", format);
    put_attribute(writer, writer->file, "format_version", H5T_NATIVE_INT32, &format_version);
    return writer;
}

static hid_t create_group(Hdf5Writer *writer, const char *path) {
    hid_t creation = untimed_properties(writer, H5P_GROUP_CREATE);
    checked(writer, H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    hid_t group = checked(writer, H5Gcreate2(writer->file, path, H5P_DEFAULT, creation, H5P_DEFAULT));
    H5Pclose(creation);
    return group;
}

void hdf5_write_group(Hdf5Writer *writer, const char *path) {
    H5Gclose(create_group(writer, path));
}

static hid_t number_type(const Field *field) {
    switch (field->type) {
    case FIELD_BOOL:
        return H5T_NATIVE_UINT8;
    case FIELD_INT64:
        return H5T_NATIVE_INT64;
    case FIELD_DOUBLE:
        return H5T_NATIVE_DOUBLE;
    default:
        return H5T_NATIVE_INT32;
    }
}

static const char *text_of(const Field *field, const void *record) {
    if (field->type == FIELD_CHOICE)
        return field->choices[(int)field_get(field, record)];
    const char *text = *(const char *const *)((const char *)record + field->offset);
    return text ? text : "";
}

void hdf5_write_attributes(Hdf5Writer *writer, const char *path, const Schema *schema, const void *record) {
    hid_t group = checked(writer, H5Gopen2(writer->file, path, H5P_DEFAULT));
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (field->type == FIELD_TEXT || field->type == FIELD_CHOICE)
            put_text_attribute(writer, group, field->key, text_of(field, record));
        else if (field_is_numeric(field))
            put_attribute(writer, group, field->key, number_type(field), (const char *)record + field->offset);
    }
    H5Gclose(group);
}

static hid_t put_array(Hdf5Writer *writer, hid_t parent, const char *name, hid_t type, const void *data,
                       hsize_t count) {
    hid_t creation = untimed_properties(writer, H5P_DATASET_CREATE);
    if (count > 0) {
        hsize_t chunk = MIN(count, CHUNK_BYTES / MAX(H5Tget_size(type), 1) + 1);
        checked(writer, H5Pset_chunk(creation, 1, &chunk));
        if (H5Tget_class(type) != H5T_STRING)
            checked(writer, H5Pset_shuffle(creation));
        checked(writer, H5Pset_deflate(creation, DEFLATE_LEVEL));
    }
    hid_t space = checked(writer, H5Screate_simple(1, &count, NULL));
    hid_t dataset = checked(writer, H5Dcreate2(parent, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    if (count > 0)
        checked(writer, H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
    H5Sclose(space);
    H5Pclose(creation);
    return dataset;
}

static void describe_column(Hdf5Writer *writer, hid_t dataset, const Field *field) {
    put_text_attribute(writer, dataset, "units", units_symbol(field->unit));
    put_text_attribute(writer, dataset, "description", field->help ? field->help : "");
    if (field->type != FIELD_CHOICE)
        return;
    const char *values = field->choices[0];
    for (const char *const *choice = field->choices + 1; *choice; choice++)
        values = text_format(writer->arena, "%s,%s", values, *choice);
    put_text_attribute(writer, dataset, "values", values);
}

static void put_column(Hdf5Writer *writer, hid_t group, const Field *field, const char *rows, size_t stride,
                       size_t count) {
    bool is_text = field->type == FIELD_TEXT;
    size_t size = is_text ? 1 : H5Tget_size(number_type(field));
    for (size_t i = 0; is_text && i < count; i++)
        size = MAX(size, strlen(text_of(field, rows + i * stride)));
    char *column = arena_alloc(writer->arena, count, size);
    for (size_t i = 0; i < count; i++) {
        if (is_text)
            strncpy(column + i * size, text_of(field, rows + i * stride), size);
        else
            memcpy(column + i * size, rows + i * stride + field->offset, size);
    }
    hid_t type = is_text ? text_type(writer, size) : checked(writer, H5Tcopy(number_type(field)));
    hid_t dataset = put_array(writer, group, field->key, type, column, count);
    H5Tclose(type);
    arena_release(column);
    describe_column(writer, dataset, field);
    checked(writer, H5Dclose(dataset));
}

void hdf5_write_table(Hdf5Writer *writer, const char *path, const Schema *schema, const void *rows, int32_t count) {
    hid_t group = create_group(writer, path);
    put_attribute(writer, group, "rows", H5T_NATIVE_INT32, &count);
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (field_is_numeric(field) || field->type == FIELD_TEXT)
            put_column(writer, group, field, rows, schema->record_size, (size_t)count);
    }
    H5Gclose(group);
}

void hdf5_write_text(Hdf5Writer *writer, const char *path, const char *text) {
    hid_t type = text_type(writer, H5T_VARIABLE);
    hid_t space = checked(writer, H5Screate(H5S_SCALAR));
    hid_t creation = untimed_properties(writer, H5P_DATASET_CREATE);
    hid_t dataset = checked(writer, H5Dcreate2(writer->file, path, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    checked(writer, H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, &text));
    checked(writer, H5Dclose(dataset));
    H5Pclose(creation);
    H5Sclose(space);
    H5Tclose(type);
}

void hdf5_write_bytes(Hdf5Writer *writer, const char *path, const void *bytes, size_t size) {
    checked(writer, H5Dclose(put_array(writer, writer->file, path, H5T_NATIVE_UINT8, bytes, size)));
}

Status hdf5_writer_save(Hdf5Writer *writer, Output *output, Error *error) {
    checked(writer, H5Fflush(writer->file, H5F_SCOPE_GLOBAL));
    ssize_t size = H5Fget_file_image(writer->file, NULL, 0);
    char *image = arena_alloc(writer->arena, (size_t)MAX(size, 0), 1);
    if (writer->failed || size < 0 || H5Fget_file_image(writer->file, image, (size_t)size) != size)
        return FAIL(error, STATUS_FAILED, "%s: HDF5 could not build the file; this machine may be out of memory",
                    output->path);
    fwrite(image, 1, (size_t)size, output->stream);
    arena_release(image);
    return output_finish(output, error);
}
