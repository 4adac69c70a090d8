/* The kernel of portable.c. This one file is compiled for the GPU and for CPU threads. */
#include <headrace/kernel.h>

#include "portable.h"

HR_KERNEL(count_newlines, struct count_arguments) {
    uint64_t size = hr_size(arguments.file), newlines = 0;
    for (uint64_t offset = thread.index * PIECE_BYTES; offset < size;
         offset += thread.count * PIECE_BYTES) {
        uint64_t bytes = size - offset < PIECE_BYTES ? size - offset : (uint64_t)PIECE_BYTES;
        hr_span span = hr_span_of(arguments.file, offset, bytes);
        HR_EACH_SPAN (span) { /* plain pointers into the cache; an error reaches hr_sync() */
            for (uint32_t i = 0; i < span.bytes; i++)
                newlines += ((const char *)span.data)[i] == '\n';
        }
    }
    arguments.counts[thread.index] = newlines;
}
