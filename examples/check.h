/* The examples stop at the first error. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>

static inline void fail_if(bool failed, const char *cause) {
    if (failed) {
        fprintf(stderr, "%s\n", cause);
        exit(EXIT_FAILURE);
    }
}

static inline void check(int status) {
    fail_if(status != 0, hr_last_error());
}

#ifdef __CUDACC__
static inline void check_cuda(cudaError_t error) {
    fail_if(error != cudaSuccess, cudaGetErrorString(error));
}
#endif

#endif
