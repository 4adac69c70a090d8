/* Arrays: .npy files as tables and as ids, and the description of a headerless array.
 * The first byte says what the rest is. */
#include "ids.h"
#include "table.h"

enum {
    WHOLE_FILE,
    DICTIONARY,  /* a version, and a header with no prefix, whose length is then always right */
    DESCRIPTION, /* an offset, a type, a NUL and a shape */
    KINDS
};

enum {
    DATA_BYTES = 96
};

static void check_rewriting(input file) {
    npy_header header;
    if (hr_npy_parse(file.data, file.size, &header))
        return;
    char *text = NULL;
    size_t bytes = 0;
    npy_header again;
    assert_int_equal(hr_npy_format(&header, &header.shape, NPY_ALIGNMENT, &text, &bytes), 0);
    assert_int_equal(hr_npy_parse(text, bytes, &again), 0);
    assert_int_equal(again.data_offset, bytes);
    assert_int_equal(again.data_bytes, header.data_bytes);
    assert_int_equal(again.type.bytes, header.type.bytes);
    assert_int_equal(again.shape.dimensions, header.shape.dimensions);
    assert_memory_equal(again.shape.sizes, header.shape.sizes, sizeof header.shape.sizes);
    free(text);
}

static void check_file(input file, bool regular) {
    check_table((table_source){0}, file, file);
    check_rewriting(file);
    check_ids(file, regular);
}

static void check_dictionary(input rest, bool regular) {
    uint8_t prefix[NPY_PREFIX_BYTES] = NPY_MAGIC;
    uint8_t version = prefix[strlen(NPY_MAGIC)] = (uint8_t)input_number(&rest, 1);
    uint32_t length = (uint32_t)rest.size;
    memcpy(prefix + sizeof prefix - sizeof length, &length, sizeof length);
    input file;
    size_t prefix_bytes = sizeof prefix - (version == 1 ? sizeof(uint16_t) : 0);
    uint8_t *memory = input_framed((input){prefix, prefix_bytes}, rest, DATA_BYTES, &file);
    check_file(file, regular);
    free(memory);
}

static void check_description(input rest) {
    static const uint8_t zeros[DATA_BYTES];
    table_source source = {.headerless.offset = input_number(&rest, 1)};
    headerless_array *array = &source.headerless;
    char *type = input_string(rest);
    input_part(&rest, strlen(type) + 1);
    char *shape = input_string(rest);
    if (!hr_element_parse(type, &array->type, &array->big_endian) &&
        !hr_headerless_parse_shape(shape, array))
        check_table(source, (input){zeros, sizeof zeros}, (input){0});
    free(shape);
    free(type);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input rest = input_start(data, size);
    uint64_t choice = input_number(&rest, 1);
    bool regular = choice / KINDS % 2;
    if (choice % KINDS == WHOLE_FILE)
        check_file(rest, regular);
    else if (choice % KINDS == DICTIONARY)
        check_dictionary(rest, regular);
    else
        check_description(rest);
    return 0;
}
