/* Records of random-looking words, which kernels write and check. */
#ifndef TESTS_BACKEND_VOLUME_KERNELS_H
#define TESTS_BACKEND_VOLUME_KERNELS_H

#include "headrace/launch.h"

enum {
    RECORD_WORDS = 27 /* so that records straddle lines, blocks and stripes */
};

typedef struct record_arguments {
    hr_view view;
    uint64_t records;
    uint32_t every;      /* Records whose numbers are multiples of this are in `generation`, */
    uint32_t generation; /* and the others in the one before. Generation 0 is zeros. */
    uint32_t *wrong;     /* for each record, whether it was not as expected */
} record_arguments;

extern const hr_kernel write_records, check_records;

#endif
