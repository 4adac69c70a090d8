#include "apps/dlrm/dlrm_kernels.h"

#include <math.h>

#include "apps/dlrm/model.h"
#include "headrace/kernel.h"

#define EACH_OUTPUT(i)                                                                             \
    for (uint32_t i = (uint32_t)thread.index; (i) < arguments.count; (i) += (uint32_t)thread.count)

HR_INLINE float biased(const dlrm_arguments *call, uint32_t i) {
    return call->values[i] + ((const float *)call->others)[i % call->width];
}

HR_KERNEL(dlrm_relu, dlrm_arguments) {
    EACH_OUTPUT(i) {
        float value = biased(&arguments, i);
        arguments.to[i] = value < 0 ? 0 : value; /* A NaN must stay one. */
    }
}

HR_KERNEL(dlrm_sigmoid, dlrm_arguments) {
    EACH_OUTPUT(i) {
        arguments.to[i] = 1 / (1 + expf(-biased(&arguments, i)));
    }
}

HR_KERNEL(dlrm_stack, dlrm_arguments) {
    uint32_t width = arguments.width;
    EACH_OUTPUT(i) {
        uint32_t sample = i / (DLRM_VECTORS * width);
        uint32_t place = i % (DLRM_VECTORS * width);
        uint32_t element = i - (sample + 1) * width;
        if (place < width)
            arguments.to[i] = arguments.values[sample * width + place];
        else if (format_is_float32(arguments.format))
            arguments.to[i] = ((const float *)arguments.others)[element];
        else
            arguments.to[i] = (float)element_load(arguments.format, arguments.others, element);
    }
}

HR_KERNEL(dlrm_interact, dlrm_arguments) {
    uint32_t width = arguments.width;
    EACH_OUTPUT(i) {
        uint32_t sample = i / (width + DLRM_PAIRS);
        uint32_t place = i % (width + DLRM_PAIRS);
        if (place < width) {
            arguments.to[i] = arguments.values[sample * width + place];
            continue;
        }
        uint32_t row = 1;
        uint32_t column = place - width;
        for (; column >= row; ++row)
            column -= row;
        arguments.to[i] =
            ((const float *)
                 arguments.others)[(sample * DLRM_VECTORS + row) * DLRM_VECTORS + column];
    }
}
