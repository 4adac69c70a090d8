#include "ids.h"

#include "apps/common/id_list.h"

enum {
    ROW_COUNT = 1000
};

void check_ids(input content, bool regular) {
    FILE *file = input_file(content, regular);
    spool rows = {0};
    npy_shape shape;
    int status = id_list_read(file, "ids", ROW_COUNT, &rows, &shape);
    assert_explained(status);
    uint64_t count = 1;
    assert_true(status || (hr_npy_multiply(&shape, 0, &count) && count == rows.count));
    for (uint64_t i = 0, row = 0; i < rows.count; ++i) {
        assert_int_equal(spool_read(&rows, i, 1, &row), 0);
        assert_true(row < ROW_COUNT);
    }
    spool_free(&rows);
    fclose(file);
}
