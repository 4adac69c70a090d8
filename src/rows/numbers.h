/* Elements of each hr_type, and sums of them. */
#ifndef HEADRACE_ROWS_NUMBERS_H
#define HEADRACE_ROWS_NUMBERS_H

#include "base/floats.h"
#include "headrace/rows.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#define HR_TYPE_SHIFT(type)                                                                        \
    ((type) == HR_TYPE_F16 || (type) == HR_TYPE_BF16  ? 1U                                         \
     : (type) == HR_TYPE_F32 || (type) == HR_TYPE_I32 ? 2U                                         \
                                                      : 3U)

/* What elements of that type are summed as. Most GPUs are slow at doubles. */
#define HR_SUM_TYPE(type) ((type) == HR_TYPE_F64 ? HR_TYPE_F64 : HR_TYPE_F32)

/* A value of a sum type. Kernels pass constant types, so only one member is ever compiled. */
typedef struct number {
    float f32;
    double f64;
} number;

HR_INLINE number number_of(uint32_t whole) {
    number value = {(float)whole, (double)whole};
    return value;
}

HR_INLINE number number_load(uint32_t type, const void *array, uint64_t index) {
    number value = {0, 0};
    if (type == HR_TYPE_F64)
        value.f64 = ((const double *)array)[index];
    else if (type == HR_TYPE_F32)
        value.f32 = ((const float *)array)[index];
    else if (type == HR_TYPE_BF16)
        value.f32 = float_from_bits((uint32_t)((const uint16_t *)array)[index] << BF16_SHIFT);
    else
#ifdef __CUDACC__
        value.f32 = __half2float(((const __half *)array)[index]);
#else
        value.f32 = float_from_half(((const uint16_t *)array)[index]);
#endif
    return value;
}

HR_INLINE void number_store(uint32_t type, void *array, uint64_t index, number value) {
    if (type == HR_TYPE_F64)
        ((double *)array)[index] = value.f64;
    else if (type == HR_TYPE_F32)
        ((float *)array)[index] = value.f32;
    else
        ((uint16_t *)array)[index] =
            type == HR_TYPE_F16 ? half_from_float(value.f32) : bf16_from_float(value.f32);
}

/* Returns sum + factor * term. */
HR_INLINE number number_add(uint32_t type, number sum, number factor, number term) {
    if (type == HR_TYPE_F64)
        sum.f64 += factor.f64 * term.f64;
    else
        sum.f32 += factor.f32 * term.f32;
    return sum;
}

HR_INLINE number number_multiply(uint32_t type, number value, number factor) {
    if (type == HR_TYPE_F64)
        value.f64 *= factor.f64;
    else
        value.f32 *= factor.f32;
    return value;
}

HR_INLINE number number_divide(uint32_t type, number sum, uint64_t count) {
    if (type == HR_TYPE_F64)
        sum.f64 /= (double)count;
    else
        sum.f32 /= (float)count;
    return sum;
}

HR_INLINE int64_t integer_load(uint32_t type, const void *array, uint64_t index) {
    return type == HR_TYPE_I32 ? ((const int32_t *)array)[index] : ((const int64_t *)array)[index];
}

#endif
