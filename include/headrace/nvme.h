/* Asking an NVMe drive what it is. To read and write one, give hr_open() an nvme:// name. See
 * docs/nvme.md. */
#ifndef HEADRACE_NVME_H
#define HEADRACE_NVME_H

#include "headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Text is printable ASCII, without padding. */
typedef struct hr_nvme_info {
    uint32_t size;
    uint32_t version; /* of the specification: major << 16 | minor << 8 | tertiary */
    char model[48];
    char serial[24];
    char firmware[16];
    uint64_t largest_transfer; /* in bytes; 0 for no limit */
    uint32_t queue_count;      /* the I/O queue pairs that it grants, */
    uint32_t queue_depth;      /* and the most entries in each */
    uint32_t doorbell_stride;  /* in bytes */
    uint32_t write_cache;      /* 1 if it has a volatile one */
} hr_nvme_info;

typedef struct hr_nvme_namespace_info {
    uint32_t size;
    uint32_t id;
    uint64_t bytes;
    uint32_t block_bytes;
    uint32_t write_protected;
    char refusal[160]; /* why hr_open() would refuse it, or "" */
} hr_nvme_namespace_info;

/* Starts the drive at a PCI address such as "0000:03:00.0", fills the first `size` bytes of `info`,
 * calls `visit`, unless it is NULL, for each active namespace, and shuts the drive down. It must be
 * bound to vfio-pci (-ENODEV) and not open (-EBUSY). -ENOTSUP from a build without the driver. */
HR_API int hr_nvme_identify(const char *address, hr_nvme_info *info, size_t size,
                            void (*visit)(void *argument, const hr_nvme_namespace_info *space),
                            void *argument);

/* Whether this build has the driver. */
HR_API bool hr_nvme_supported(void);

#ifdef __cplusplus
}
#endif

#endif
