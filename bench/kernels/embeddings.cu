#include "kernels/embeddings.h"

#include <headrace/kernel.h>
#include <string.h>

enum {
    MOVED_FLOATS = 4,
    MOVED_BYTES = MOVED_FLOATS * sizeof(float)
};

HR_KERNEL(bench_fill_table, struct embedding_arguments) {
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count)
        arguments.table[i] = table_element(i);
}

HR_KERNEL(bench_gather_table, struct embedding_arguments) {
    for (uint32_t i = (uint32_t)thread.index * MOVED_FLOATS; i < arguments.count;
         i += (uint32_t)thread.count * MOVED_FLOATS) {
        const float *from = arguments.table +
                            (uint64_t)arguments.ids[i / arguments.width] * arguments.width +
                            i % arguments.width;
#ifdef __CUDACC__
        *(float4 *)(arguments.to + i) = *(const float4 *)from;
#else
        memcpy(arguments.to + i, from, MOVED_BYTES);
#endif
    }
}
