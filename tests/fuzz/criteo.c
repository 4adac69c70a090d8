/* Criteo files. The first byte gives the number of leading columns, or leaves it to be guessed. The
 * second repeats the first line, which takes the rest past the lines that show the layout. */
#include "input.h"

#include <math.h>

#include "apps/dlrm/criteo.h"

enum {
    LONGEST_REPEATED_LINE = 64 /* Longer ones are only slower. */
};

static char *repeat_first_line(input rest, uint64_t times, input *whole) {
    char *text = NULL;
    FILE *to = open_memstream(&text, &whole->size);
    assert_non_null(to);
    const uint8_t *end = memchr(rest.data, '\n', rest.size);
    while (end && end - rest.data < LONGEST_REPEATED_LINE && times--)
        fwrite(rest.data, 1, (size_t)(end + 1 - rest.data), to);
    fwrite(rest.data, 1, rest.size, to);
    assert_int_equal(fclose(to), 0);
    whole->data = (const uint8_t *)text;
    return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input content = input_start(data, size);
    int leading = (int)(input_number(&content, 1) % (CRITEO_MAX_LEADING + 2)) - 1;
    uint64_t times = input_number(&content, 1);
    char *memory = repeat_first_line(content, times, &content);
    FILE *file = input_file(content, false);
    criteo_reader reader;
    criteo_row row;
    int status = criteo_open(&reader, file, "rows", leading);
    while (status >= 0 && (status = criteo_next(&reader, &row)) > 0) {
        /* A row has been held to the width of some layout. */
        assert_in_range(reader.columns.count, CRITEO_FEATURES, MAX_FIELDS);
        for (int i = 0; i < CRITEO_COUNTS; ++i)
            assert_true(isfinite(row.counts[i]));
    }
    assert_explained(status);
    assert_true(reader.rows <= reader.text.line_number);
    criteo_close(&reader);
    fclose(file);
    free(memory);
    return 0;
}
