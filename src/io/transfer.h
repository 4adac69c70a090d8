/* One system call's worth of an operation. A ring or a worker makes the call and reports its
 * result; what follows from the result is the executor's business. */
#ifndef HEADRACE_IO_TRANSFER_H
#define HEADRACE_IO_TRANSFER_H

#include <stdatomic.h>

#include "io/queue.h"

/* The most transfers that one executor has in the kernel at once. */
enum {
    HR_MAX_TRANSFERS = 128
};

typedef struct hr_transfer {
    hr_io call;              /* the arguments: kind, descriptor, buffer, bytes and offset */
    int32_t result;          /* the bytes moved, or a negative errno */
    bool bounced;            /* call.buffer is a bounce buffer */
    hr_io *operation;        /* what it is a part of */
    _Atomic(hr_io *) *ended; /* the executor's stack, onto which a worker pushes `call` */
} hr_transfer;

static inline hr_transfer *hr_transfer_of(hr_io *call) {
    return (hr_transfer *)call;
}

#endif
