/* Elements of each hr_type, read as and written from doubles. C11 has no 16-bit floats. */
#ifndef HEADRACE_ROWS_NUMBERS_H
#define HEADRACE_ROWS_NUMBERS_H

#include <string.h>

#include "headrace/impl/port.h"
#include "headrace/rows.h"

#define HR_TYPE_SHIFT(type)                                                                        \
    ((type) == HR_TYPE_F16 || (type) == HR_TYPE_BF16  ? 1U                                         \
     : (type) == HR_TYPE_F32 || (type) == HR_TYPE_I32 ? 2U                                         \
                                                      : 3U)

#define FLOAT_MAGNITUDE 0x7FFFFFFFU
#define FLOAT_INFINITY 0x7F800000U
#define HALF_SIGN 0x8000U
#define HALF_INFINITY 0x7C00U
#define HALF_NAN 0x7E00U
#define BRAIN_NAN 0x7FC0U

enum {
    HALF_SHIFT = 13, /* how many more bits a float's fraction has */
    BRAIN_SHIFT = 16,
    HALF_REBIAS = (127 - 15) << 23
};

HR_INLINE float float_from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

HR_INLINE uint32_t bits_from_float(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* To the nearest, and ties to even. */
HR_INLINE uint32_t shift_rounding(uint32_t bits, uint32_t shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

HR_INLINE float float_from_half(uint32_t half) {
    uint32_t magnitude = half & ~HALF_SIGN;
    float value = float_from_bits((magnitude << HALF_SHIFT) + HALF_REBIAS);
    if (magnitude >= HALF_INFINITY)
        value = float_from_bits(magnitude << HALF_SHIFT | FLOAT_INFINITY);
    else if (!(magnitude & HALF_INFINITY))
        value = (float)magnitude * 0x1p-24F;
    return half & HALF_SIGN ? -value : value;
}

HR_INLINE uint16_t half_from_float(float value) {
    uint32_t bits = bits_from_float(value);
    uint32_t magnitude = bits & FLOAT_MAGNITUDE;
    uint32_t half = HALF_NAN;
    if (float_from_bits(magnitude) < 0x1p-14F) /* Floats from 0.5 up step as subnormal halves do. */
        half = bits_from_float(float_from_bits(magnitude) + 0.5F) - bits_from_float(0.5F);
    else if (magnitude <= FLOAT_INFINITY)
        half = (uint32_t)hr_smaller(shift_rounding(magnitude - HALF_REBIAS, HALF_SHIFT),
                                    HALF_INFINITY);
    return (uint16_t)(half | (bits >> BRAIN_SHIFT & HALF_SIGN));
}

HR_INLINE uint16_t brain_from_float(float value) {
    uint32_t bits = bits_from_float(value);
    return (uint16_t)((bits & FLOAT_MAGNITUDE) > FLOAT_INFINITY
                          ? BRAIN_NAN
                          : shift_rounding(bits, BRAIN_SHIFT));
}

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
