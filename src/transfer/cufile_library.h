/* As much of cuFile's binary interface as is used, so that building needs none of its files. */
#ifndef HEADRACE_TRANSFER_CUFILE_LIBRARY_H
#define HEADRACE_TRANSFER_CUFILE_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
    HR_CUFILE_FIRST_ERROR = 5000, /* its own codes; lower ones are errnos */
    HR_CUFILE_BY_DESCRIPTOR = 1
};

/* The bits of hr_cufile_properties.drivers: what it can reach by DMA. */
enum {
    HR_CUFILE_LUSTRE = 1 << 0,
    HR_CUFILE_WEKA = 1 << 1,
    HR_CUFILE_GPFS = 1 << 3,
    HR_CUFILE_NVME = 1 << 4,
    HR_CUFILE_NVME_FABRICS = 1 << 5,
    HR_CUFILE_BEEGFS = 1 << 9,
    HR_CUFILE_NVME_PEER = 1 << 11
};

typedef struct hr_cufile_result {
    int error;
    int cuda_error;
} hr_cufile_result;

typedef struct hr_cufile_description {
    int type;
    union {
        int descriptor;
        void *other;
    };
    const void *operations;
} hr_cufile_description;

typedef struct hr_cufile_properties {
    unsigned version[2];
    size_t sizes[2];
    unsigned drivers;
    unsigned rest[64]; /* Version 1.15 has seven. */
} hr_cufile_properties;

typedef struct hr_cufile_library {
    hr_cufile_result (*register_file)(void **handle, hr_cufile_description *description);
    void (*unregister_file)(void *handle);
    hr_cufile_result (*register_buffer)(const void *buffer, size_t bytes, int flags);
    hr_cufile_result (*unregister_buffer)(const void *buffer);
    ssize_t (*read)(void *handle, void *buffer, size_t bytes, off_t offset, off_t skip);
    ssize_t (*write)(void *handle, const void *buffer, size_t bytes, off_t offset, off_t skip);
    unsigned drivers;
} hr_cufile_library;

/* Loads and starts it, once for the process. Returns NULL, with the cause in hr_last_error(). */
const hr_cufile_library *hr_cufile_library_get(void);

/* Why it could do no DMA at all, as far as can be told without loading it; or NULL. */
const char *hr_cufile_obstacle(void);

/* The bits of `drivers` of which a file needs one for DMA. If none would do, `why` says so. */
unsigned hr_cufile_drivers_for(int descriptor, const char **why);

/* One of its codes, in words. */
const char *hr_cufile_cause(int error);

#endif
