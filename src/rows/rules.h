/* The optimisers' arithmetic. A row moves by its direction times a rate. The direction starts as
 * the gradient, and an optimiser with state rewrites it. `type` is a sum type throughout. */
#ifndef HEADRACE_ROWS_RULES_H
#define HEADRACE_ROWS_RULES_H

#include <math.h>

#include "rows/optim.h"
#include "rows/rounding.h"

/* An hr_step at one count, with what it refers to read. */
typedef struct rule {
    number scale;
    number rate; /* negative, as it descends */
    number epsilon;
    number initial_sum;
    number gains[2]; /* 1 - beta */
    uint64_t noise_key;
} rule;

HR_INLINE number number_near(double value) {
    number near = {(float)value, value};
    return near;
}

HR_INLINE double scalar_value(const hr_scalar *scalar) {
    if (!scalar->factor)
        return scalar->value;
    return scalar->value * (scalar->type == HR_TYPE_F64 ? *(const double *)scalar->factor
                                                        : *(const float *)scalar->factor);
}

HR_INLINE double raised(double base, uint64_t exponent) {
    double power = 1;
    for (; exponent; exponent /= 2) {
        power *= exponent % 2 ? base : 1;
        base *= base;
    }
    return power;
}

HR_INLINE rule rule_after(const hr_step *step, uint64_t taken) {
    double rate = scalar_value(&step->rate) / (1 + (double)taken * step->rate_decay);
    if (step->optimizer == HR_OPTIMIZER_ADAM)
        rate *= sqrt(1 - raised(step->beta2, taken + 1)) / (1 - raised(step->beta1, taken + 1));
    rule now = {number_near(scalar_value(&step->scale)),
                number_near(-rate),
                number_near(step->epsilon),
                number_near(step->initial_sum),
                {number_near(1 - step->beta1), number_near(1 - step->beta2)},
                seeded_word(seeded_word(step->seed, 0), taken)};
    return now;
}

/* Returns value / (sqrt(squares) + epsilon). */
HR_INLINE number over_root(uint32_t type, const rule *now, number value, number squares) {
    if (type == HR_TYPE_F64)
        value.f64 /= sqrt(squares.f64) + now->epsilon.f64;
    else
        value.f32 /= sqrtf(squares.f32) + now->epsilon.f32;
    return value;
}

/* Adds `square` to the sum at `index` of the state, and returns `value` over the new sum's root. */
HR_INLINE number adagrad(uint32_t type, const rule *now, void *state, uint32_t index, number value,
                         number square) {
    number sum = number_add(type, number_load(type, state, index), number_of(1), square);
    number_store(type, state, index, sum);
    return over_root(type, now, value, number_add(type, sum, number_of(1), now->initial_sum));
}

HR_INLINE number moved_towards(uint32_t type, number mean, number gain, number value) {
    return number_add(type, mean, gain, number_add(type, value, number_near(-1), mean));
}

/* Moves the pair of means at `index` of the state, and returns the direction. */
HR_INLINE number adam(uint32_t type, const rule *now, void *state, uint32_t index,
                      number gradient) {
    uint64_t at = 2ULL * index;
    number first = moved_towards(type, number_load(type, state, at), now->gains[0], gradient);
    number second = moved_towards(type, number_load(type, state, at + 1), now->gains[1],
                                  number_multiply(type, gradient, gradient));
    number_store(type, state, at, first);
    number_store(type, state, at + 1, second);
    return over_root(type, now, first, second);
}

HR_INLINE number mean_square(uint32_t type, const void *row, uint32_t columns) {
    number sum = number_of(0);
    for (uint32_t column = 0; column < columns; ++column) {
        number value = number_load(type, row, column);
        sum = number_add(type, sum, value, value);
    }
    return number_divide(type, sum, columns);
}

#endif
