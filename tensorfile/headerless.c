#include "tensorfile/headerless.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"

static bool take(const char **at, const char *token) {
    *at += strspn(*at, " ");
    bool found = strncmp(*at, token, strlen(token)) == 0;
    *at += found ? strlen(token) : 0;
    return found;
}

/* A leading zero is refused, so that "1,000" is not read as two sizes. */
static bool take_size(const char **at, uint64_t *size) {
    *at += strspn(*at, " ");
    if (!isdigit((unsigned char)**at) || (**at == '0' && isdigit((unsigned char)(*at)[1])))
        return false;
    char *end = NULL;
    *size = strtoull(*at, &end, 10);
    *at = end;
    return true;
}

int hr_headerless_parse_shape(const char *text, headerless_array *array) {
    npy_shape *shape = &array->shape;
    const char *at = text;
    const char *closing = take(&at, "(") ? ")" : take(&at, "[") ? "]" : "";
    *shape = (npy_shape){.dimensions = 1};
    array->infer_rows = take(&at, "-1");
    bool valid = array->infer_rows || take_size(&at, &shape->sizes[0]);
    while (valid && (take(&at, ",") || take(&at, "x")) && !(*closing && *at == *closing)) {
        if (shape->dimensions == NPY_MAX_DIMENSIONS)
            return hr_set_error(-EINVAL, "the array has more than %d dimensions",
                                NPY_MAX_DIMENSIONS);
        valid = take_size(&at, &shape->sizes[shape->dimensions++]);
    }
    if (!valid || !take(&at, closing) || *at)
        return hr_set_error(
            -EINVAL, "'%s' is not a shape, such as 1000,384; only the first size may be -1", text);
    return 0;
}

static int infer_rows(const element_type *type, uint64_t room, npy_shape *shape) {
    uint64_t row_bytes = 0;
    int status = hr_element_bytes(type, shape, 1, &row_bytes);
    if (status)
        return status;
    if (!row_bytes)
        return hr_set_error(-EINVAL, "the number of rows cannot be inferred, as a row is empty");
    if (room % row_bytes)
        return hr_set_error(-EINVAL,
                            "its %" PRIu64 " bytes of data are %" PRIu64 " rows of %" PRIu64
                            " bytes and %" PRIu64 " left over; check the type, shape and offset",
                            room, room / row_bytes, row_bytes, room % row_bytes);
    shape->sizes[0] = room / row_bytes;
    return 0;
}

int hr_headerless_fit(const headerless_array *array, uint64_t file_bytes, npy_shape *shape,
                      uint64_t *bytes) {
    if (array->offset > file_bytes)
        return hr_set_error(-EINVAL,
                            "the offset %" PRIu64 " is past the end of its %" PRIu64 " bytes",
                            array->offset, file_bytes);
    uint64_t room = file_bytes - array->offset;
    *shape = array->shape;
    int status = array->infer_rows ? infer_rows(array->type, room, shape) : 0;
    if (status || (status = hr_element_bytes(array->type, shape, 0, bytes)))
        return status;
    if (*bytes > room)
        return hr_set_error(-EINVAL,
                            "the shape needs %" PRIu64 " bytes, but the file holds %" PRIu64
                            " from offset %" PRIu64,
                            *bytes, room, array->offset);
    return 0;
}
