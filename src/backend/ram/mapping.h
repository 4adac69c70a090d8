/* The page cache as a tier: watching what it holds of a store, reading the store into it when that
 * pays, and a mapping to copy from. */
#ifndef HEADRACE_BACKEND_RAM_MAPPING_H
#define HEADRACE_BACKEND_RAM_MAPPING_H

#include <pthread.h>
#include <stdatomic.h>

#include "backend/ram/ram.h"

enum {
    HR_RECENT_REGIONS = 64
};

typedef struct hr_mapping {
    /* The first so many bytes of the store are taken to be in RAM, at `start`. */
    _Atomic uint64_t cached_bytes;
    char *start;
    uint32_t skip; /* from the page boundary to `start` */
    uint32_t page_bytes;

    atomic_bool unfit;   /* The store is too large for the page cache, or cannot use it. */
    atomic_uint percent; /* that the page cache held at the last look */
    atomic_bool listed;  /* A list has come. Commands do not use the mapping. */
    atomic_bool loading;
    atomic_bool stopping;
    _Atomic uint64_t cost; /* nanoseconds that the drive has spent on reads since the last load */
    _Atomic uint64_t recent[HR_RECENT_REGIONS];

    /* The rest belongs to the thread that has set `reviewing`. */
    _Atomic uint64_t next_review;
    atomic_bool reviewing;
    bool usable;    /* The back end may be mapped. */
    bool counted;   /* in what the process expects of the page cache */
    bool populated; /* The loader is to make its page tables, or has. */
    bool joinable;
    uint64_t next_look;
    uint64_t look_interval;
    pthread_t loader;
} hr_mapping;

/* Call it before kernels' reads. Now and then it looks at the page cache, and acts on that. */
void hr_mapping_review(hr_ram *ram);

/* Counts a kernel's read that went to the drive. */
void hr_mapping_charge(hr_ram *ram, uint64_t offset, uint32_t bytes);

/* A page had left RAM, or the file has been cut: no more copies until the next look. */
void hr_mapping_distrust(hr_ram *ram);

/* Returns false if the loader is stuck. */
bool hr_mapping_stop(hr_ram *ram);
void hr_mapping_free(hr_ram *ram);

#endif
