/* Submission and completion entries, as in the NVMe base specification. */
#ifndef HEADRACE_IMPL_QUEUE_NVME_H
#define HEADRACE_IMPL_QUEUE_NVME_H

#include "../../lanes.h"

#ifdef __cplusplus
#define HR_STATIC_ASSERT(condition) static_assert(condition, #condition)
#else
#define HR_STATIC_ASSERT(condition) _Static_assert(condition, #condition)
#endif

#ifdef __CUDACC__
#define HR_ALIGNED(bytes) __align__(bytes)
#else
#define HR_ALIGNED(bytes) __attribute__((aligned(bytes)))
#endif

enum {
    HR_NVME_FLUSH = 0x00,
    HR_NVME_WRITE = 0x01,
    HR_NVME_READ = 0x02
};

enum {
    HR_NVME_MAX_BLOCKS = 1 << 16, /* in one command */
    HR_NVME_PAGE_BYTES = 4096
};

typedef struct HR_ALIGNED(16) hr_nvme_command {
    uint32_t header; /* the opcode in bits 0-7, the command id in 16-31 */
    uint32_t namespace_id;
    uint64_t reserved;
    uint64_t metadata;
    uint64_t prp1; /* the first page */
    uint64_t prp2; /* the second page, or a list of the pages from the second on */
    uint64_t first_block;
    uint32_t more_blocks; /* the block count less one, in bits 0-15 */
    uint32_t unused[3];
} hr_nvme_command;

typedef struct HR_ALIGNED(16) hr_nvme_completion {
    uint64_t result;
    uint16_t submission_head;
    uint16_t queue_id;
    /* The command id in bits 0-15, the phase in 16, the status in 17-31. It is the only word that
     * initiators read: a GPU's wider load can show a new phase beside stale words. */
    uint32_t outcome;
} hr_nvme_completion;

HR_STATIC_ASSERT(sizeof(hr_nvme_command) == 64);
HR_STATIC_ASSERT(sizeof(hr_nvme_completion) == 16);

enum {
    HR_NVME_ID_SHIFT = 16,
    HR_NVME_ID_MASK = 0xFFFF,
    HR_NVME_OPCODE_MASK = 0xFF,
    HR_NVME_PHASE = 1 << 16,
    HR_NVME_STATUS_SHIFT = 17
};

/* A status is a type in bits 8-10 and a code in bits 0-7. */
enum {
    HR_NVME_STATUS_MASK = 0x7FF,
    HR_NVME_CODE_MASK = 0xFF,
    HR_NVME_INVALID_OPCODE = 0x001,
    HR_NVME_INVALID_FIELD = 0x002,
    HR_NVME_INTERNAL_ERROR = 0x006,
    HR_NVME_ABORT_REQUESTED = 0x007,
    HR_NVME_INVALID_NAMESPACE = 0x00B,
    HR_NVME_WRITE_PROTECTED = 0x020,
    HR_NVME_OUT_OF_RANGE = 0x080,
    HR_NVME_CAPACITY_EXCEEDED = 0x081,
    HR_NVME_RESERVATION_CONFLICT = 0x083,
    HR_NVME_READ_ONLY_RANGE = 0x182,
    HR_NVME_ACCESS_DENIED = 0x286,
    /* The host posts these two in a drive's place: it is dead, or was reset for another's sake. */
    HR_NVME_HOST_PATH_ERROR = 0x370,
    HR_NVME_HOST_ABORT = 0x371,
    HR_NVME_ERRNO = 0x700 /* vendor specific: the host engine puts an errno in the code */
};

HR_INLINE uint32_t hr_nvme_status(uint32_t outcome) {
    return outcome >> HR_NVME_STATUS_SHIFT & HR_NVME_STATUS_MASK;
}

HR_INLINE int hr_engine_errno(uint32_t status) {
    if (status > HR_NVME_ERRNO)
        return -(int)(status & HR_NVME_CODE_MASK);
    return status ? -EIO : 0;
}

/* A drive's vendor codes mean nothing to us. */
HR_INLINE int hr_drive_errno(uint32_t status) {
    if (status == HR_NVME_WRITE_PROTECTED || status == HR_NVME_READ_ONLY_RANGE)
        return -EROFS;
    if (status == HR_NVME_ACCESS_DENIED || status == HR_NVME_RESERVATION_CONFLICT)
        return -EACCES;
    if (status == HR_NVME_CAPACITY_EXCEEDED)
        return -ENOSPC;
    if (status == HR_NVME_ABORT_REQUESTED)
        return -ETIMEDOUT;
    if (status == HR_NVME_HOST_PATH_ERROR)
        return -ENODEV;
    return status ? -EIO : 0;
}

/* The phase bit of the completion at `position`, counted from the ring's first use. */
HR_INLINE uint32_t hr_nvme_phase(uint32_t position, uint32_t depth) {
    return position & depth ? 0 : HR_NVME_PHASE;
}

#endif
