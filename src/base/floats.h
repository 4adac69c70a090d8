/* Floats as bits, and the 16-bit ones that C11 lacks, on the host and in kernels. */
#ifndef HEADRACE_BASE_FLOATS_H
#define HEADRACE_BASE_FLOATS_H

#include <string.h>

#include "headrace/lanes.h"

#define FLOAT_MAGNITUDE 0x7FFFFFFFU
#define FLOAT_INFINITY 0x7F800000U
#define HALF_SIGN 0x8000U
#define HALF_INFINITY 0x7C00U
#define HALF_NAN 0x7E00U
#define BF16_NAN 0x7FC0U

enum {
    HALF_SHIFT = 13, /* how many more bits a float's fraction has */
    BF16_SHIFT = 16,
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
    return (uint16_t)(half | (bits >> BF16_SHIFT & HALF_SIGN));
}

HR_INLINE uint16_t bf16_from_float(float value) {
    uint32_t bits = bits_from_float(value);
    return (uint16_t)((bits & FLOAT_MAGNITUDE) > FLOAT_INFINITY ? BF16_NAN
                                                                : shift_rounding(bits, BF16_SHIFT));
}

#endif
