/* Elements of each hr_type, read as and written from doubles. */
#ifndef HEADRACE_ROWS_NUMBERS_H
#define HEADRACE_ROWS_NUMBERS_H

#include "base/floats.h"
#include "headrace/rows.h"

#define HR_TYPE_SHIFT(type)                                                                        \
    ((type) == HR_TYPE_F16 || (type) == HR_TYPE_BF16  ? 1U                                         \
     : (type) == HR_TYPE_F32 || (type) == HR_TYPE_I32 ? 2U                                         \
                                                      : 3U)

HR_INLINE double number_load(uint32_t type, const void *array, uint64_t index) {
    if (type == HR_TYPE_F32)
        return ((const float *)array)[index];
    if (type == HR_TYPE_F64)
        return ((const double *)array)[index];
    uint32_t bits = ((const uint16_t *)array)[index];
    return type == HR_TYPE_F16 ? float_from_half(bits) : float_from_bits(bits << BRAIN_SHIFT);
}

HR_INLINE void number_store(uint32_t type, void *array, uint64_t index, double value) {
    if (type == HR_TYPE_F32)
        ((float *)array)[index] = (float)value;
    else if (type == HR_TYPE_F64)
        ((double *)array)[index] = value;
    else
        ((uint16_t *)array)[index] =
            type == HR_TYPE_F16 ? half_from_float((float)value) : brain_from_float((float)value);
}

HR_INLINE int64_t integer_load(uint32_t type, const void *array, uint64_t index) {
    return type == HR_TYPE_I32 ? ((const int32_t *)array)[index] : ((const int64_t *)array)[index];
}

#endif
