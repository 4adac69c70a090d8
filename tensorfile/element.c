#include "tensorfile/element.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "headrace/headrace.h"

enum {
    MAX_NAME_BYTES = 24
};

static const element_type types[] = {
    {"bool", "BOOL", 'b', 8},
    {"int8", "I8", 'i', 8},
    {"int16", "I16", 'i', 16},
    {"int32", "I32", 'i', 32},
    {"int64", "I64", 'i', 64},
    {"uint8", "U8", 'u', 8},
    {"uint16", "U16", 'u', 16},
    {"uint32", "U32", 'u', 32},
    {"uint64", "U64", 'u', 64},
    {"float16", "F16", 'f', 16},
    {"float32", "F32", 'f', 32},
    {"float64", "F64", 'f', 64},
    {"complex64", "C64", 'c', 64},
    {"complex128", NULL, 'c', 128},
    {"bfloat16", "BF16", 0, 16},
    {"float8_e4m3fn", "F8_E4M3", 0, 8},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", 0, 8},
    {"float8_e5m2", "F8_E5M2", 0, 8},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", 0, 8},
    {"float8_e8m0fnu", "F8_E8M0", 0, 8},
    {"float6_e2m3fn", "F6_E2M3", 0, 6},
    {"float6_e3m2fn", "F6_E3M2", 0, 6},
    {"float4_e2m1fn", "F4", 0, 4},
    {0},
};

const element_type *hr_element_of_code(const char *code) {
    for (const element_type *type = types; type->name; ++type)
        if (type->code && strcmp(type->code, code) == 0)
            return type;
    return NULL;
}

const element_type *hr_element_of_npy(const npy_type *wanted) {
    for (const element_type *type = types; type->name; ++type)
        if (type->kind && type->kind == wanted->kind &&
            (uint64_t)type->bits / CHAR_BIT == wanted->bytes)
            return type;
    return NULL;
}

/* The byte order is required: "i8" and "f16" alone count bytes in NumPy, and bits elsewhere. */
static bool is_numpy_spelling(const element_type *type, const char *text) {
    char spelling[MAX_NAME_BYTES];
    snprintf(spelling, sizeof spelling, "%c%d", type->kind, type->bits / CHAR_BIT);
    return type->kind && *text && strchr("<>|", *text) && strcmp(text + 1, spelling) == 0;
}

int hr_element_parse(const char *text, const element_type **found, bool *big_endian) {
    char names[sizeof types / sizeof *types * MAX_NAME_BYTES];
    char *end = names;
    const element_type *coded = hr_element_of_code(text);
    for (const element_type *type = types; type->name; ++type) {
        if (type == coded || strcmp(type->name, text) == 0 || is_numpy_spelling(type, text)) {
            *found = type;
            *big_endian = *text == '>' && type->bits > CHAR_BIT;
            return 0;
        }
        end = stpcpy(stpcpy(end, type->name), ", ");
    }
    return hr_set_error(-EINVAL,
                        "the type '%s' is not known; use %sor a byte order and type such as '>f4'",
                        text, names);
}

int hr_element_bytes(const element_type *type, const npy_shape *shape, int first, uint64_t *bytes) {
    bool packed = type->bits % CHAR_BIT;
    uint64_t size = packed ? type->bits : type->bits / CHAR_BIT;
    if (!hr_npy_multiply(shape, first, &size))
        return hr_set_error(-EINVAL, "the size is too large for a 64-bit offset");
    if (packed && size % CHAR_BIT)
        return hr_set_error(-EINVAL, "%" PRIu64 " %s elements do not fill whole bytes",
                            size / type->bits, type->name);
    *bytes = packed ? size / CHAR_BIT : size;
    return 0;
}
