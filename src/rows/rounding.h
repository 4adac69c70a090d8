/* Stochastic rounding to 16 bits: up with a chance that is the share of the gap already covered.
 * The mean is then the exact value, so steps that are smaller than the gap still add up. */
#ifndef HEADRACE_ROWS_ROUNDING_H
#define HEADRACE_ROWS_ROUNDING_H

#include "base/splitmix.h"
#include "rows/numbers.h"

HR_INLINE uint32_t shift_at_random(uint32_t bits, uint32_t shift, uint32_t noise) {
    return (bits + (noise & ((1U << shift) - 1))) >> shift;
}

HR_INLINE uint16_t bf16_at_random(float value, uint32_t noise) {
    uint32_t bits = bits_from_float(value);
    return (bits & FLOAT_MAGNITUDE) >= FLOAT_INFINITY
               ? bf16_from_float(value)
               : (uint16_t)shift_at_random(bits, BF16_SHIFT, noise);
}

HR_INLINE uint16_t half_at_random(float value, uint32_t noise) {
    uint32_t bits = bits_from_float(value);
    uint32_t magnitude = bits & FLOAT_MAGNITUDE;
    if (!(float_from_bits(magnitude) < 0x1p16F))
        return half_from_float(value);
    /* A subnormal half counts in units of 2^-24, and gets HALF_SHIFT more bits here. */
    uint32_t finer = float_from_bits(magnitude) < 0x1p-14F
                         ? (uint32_t)(float_from_bits(magnitude) * 0x1p37F)
                         : magnitude - HALF_REBIAS;
    return (uint16_t)(shift_at_random(finer, HALF_SHIFT, noise) | (bits >> BF16_SHIFT & HALF_SIGN));
}

/* number_store(), at random for 16 bits. */
HR_INLINE void number_store_at_random(uint32_t type, void *array, uint64_t index, number value,
                                      uint32_t noise) {
    if (type == HR_TYPE_F16)
        ((uint16_t *)array)[index] = half_at_random(value.f32, noise);
    else if (type == HR_TYPE_BF16)
        ((uint16_t *)array)[index] = bf16_at_random(value.f32, noise);
    else
        number_store(type, array, index, value);
}

#endif
