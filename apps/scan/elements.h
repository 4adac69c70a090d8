/* Reads a table's elements as doubles, on the host and in kernels. */
#ifndef APPS_SCAN_ELEMENTS_H
#define APPS_SCAN_ELEMENTS_H

#include "base/floats.h"

typedef struct number_format {
    char kind; /* NumPy's 'f', 'i' or 'u', or 'B' for bfloat16 */
    uint8_t bytes;
    bool big_endian;
} number_format;

HR_INLINE bool format_is_float32(number_format format) {
    return format.kind == 'f' && format.bytes == sizeof(float) && !format.big_endian;
}

HR_INLINE uint64_t element_bits(number_format format, const void *array, uint64_t index) {
    if (format.big_endian) {
        uint64_t bits = 0;
        for (uint32_t i = 0; i < format.bytes; ++i)
            bits = bits << 8 | ((const uint8_t *)array)[index * format.bytes + i];
        return bits;
    }
    return format.bytes == 4   ? ((const uint32_t *)array)[index]
           : format.bytes == 2 ? ((const uint16_t *)array)[index]
           : format.bytes == 1 ? ((const uint8_t *)array)[index]
                               : ((const uint64_t *)array)[index];
}

/* `array` is aligned to its elements. */
HR_INLINE double element_load(number_format format, const void *array, uint64_t index) {
    uint64_t bits = element_bits(format, array, index);
    if (format.kind == 'f' && format.bytes == sizeof(double)) {
        double value = 0;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (format.kind == 'f')
        return format.bytes == sizeof(float) ? float_from_bits((uint32_t)bits)
                                             : float_from_half((uint32_t)bits);
    if (format.kind == 'B')
        return float_from_bits((uint32_t)bits << BF16_SHIFT);
    uint64_t sign = 1ULL << (format.bytes * 8 - 1);
    return format.kind == 'i' ? (double)(int64_t)((bits ^ sign) - sign) : (double)bits;
}

#endif
