/* Elements of any floating-point type, as doubles. */
#ifndef TESTS_ROWS_VALUES_H
#define TESTS_ROWS_VALUES_H

#include "rows/numbers.h"

static inline double value_load(uint32_t type, const void *array, uint64_t index) {
    number value = number_load(type, array, index);
    return type == HR_TYPE_F64 ? value.f64 : value.f32;
}

static inline void value_store(uint32_t type, void *array, uint64_t index, double value) {
    number_store(type, array, index, (number){(float)value, value});
}

#endif
