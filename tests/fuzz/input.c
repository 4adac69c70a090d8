#include "input.h"

#include <limits.h>
#include <sys/mman.h>
#include <sys/param.h>

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    return setenv("CMOCKA_TEST_ABORT", "1", true);
}

input input_start(const uint8_t *data, size_t size) {
    hr_set_error(0, "%s", "");
    return (input){data, size};
}

input input_part(input *from, size_t bytes) {
    input part = {from->data, MIN(bytes, from->size)};
    from->data += part.size;
    from->size -= part.size;
    return part;
}

uint64_t input_number(input *from, size_t bytes) {
    input part = input_part(from, bytes);
    uint64_t number = 0;
    while (part.size)
        number = number << CHAR_BIT | part.data[--part.size];
    return number;
}

char *input_string(input from) {
    char *text = strndup((const char *)from.data, from.size);
    assert_non_null(text);
    return text;
}

uint8_t *input_framed(input before, input from, size_t zeros, input *whole) {
    size_t size = before.size + from.size + zeros;
    uint8_t *data = calloc(size, 1);
    assert_non_null(data);
    memcpy(mempcpy(data, before.data, before.size), from.data, from.size);
    *whole = (input){data, size};
    return data;
}

FILE *input_file(input from, bool regular) {
    FILE *file = regular ? fdopen(memfd_create("input", MFD_CLOEXEC), "w+")
                         : fmemopen((void *)from.data, from.size, "r");
    assert_non_null(file);
    if (regular) {
        assert_int_equal(fwrite(from.data, 1, from.size, file), from.size);
        assert_int_equal(fseek(file, 0, SEEK_SET), 0);
    }
    return file;
}

void assert_explained(int status) {
    if (status >= 0)
        return;
    assert_string_not_equal(hr_last_error(), "");
    for (const char *at = hr_last_error(); *at; ++at)
        assert_true((unsigned char)*at >= ' ' && *at != '\x7F');
}
