/* The files behind one of the mix's stores, written and read without the library. */
#ifndef TESTS_API_MIX_FILES_H
#define TESTS_API_MIX_FILES_H

#include <limits.h>

#include "support/device.h"

typedef enum mix_store {
    MIX_PLAIN,     /* opened with no flag for its path */
    MIX_TOO_LARGE, /* the same, but not in the page cache, and taken not to fit there */
    MIX_BUFFERED,
    MIX_DIRECT,
    MIX_OFFSET, /* starts at byte 17 of its file, and ends before the file does */
    MIX_STRIPED,
    MIX_JITTER, /* a simulated drive that reorders commands */
    /* NVMe drives: see nvme/media.h. */
    MIX_DRIVE,
    MIX_DRIVE_PEER,
    MIX_DRIVE_OFFSET,      /* as MIX_OFFSET */
    MIX_DRIVE_LARGE_BLOCKS /* also at an offset, and with the table in a file */
} mix_store;

enum {
    MIX_MAX_MEMBERS = 3
};

typedef struct mix_files {
    mix_store kind;
    const char *paths[MIX_MAX_MEMBERS];
    uint32_t count;
    bool cold; /* They have left the page cache. */
    char name[PATH_MAX];
    uint8_t *image; /* what the files hold, margins included */
    uint8_t *array; /* the store's part of that */
    uint64_t bytes; /* of the store */
    uint64_t base;  /* where in a drive's namespace the image starts */
    hr_store *stores[2];
    uint32_t store_count;
} mix_files;

/* Fills new files, or a closed drive from byte `base`, with random bytes. */
void mix_files_create(mix_files *files, const char *label, mix_store kind, uint64_t base,
                      uint64_t bytes, uint64_t seed);

hr_store *mix_files_open(mix_files *files, hr_context *context, unsigned flags,
                         uint32_t line_bytes);

/* Closes the stores that mix_files_open() gave. */
void mix_files_close(mix_files *files);

/* Fails the test unless the files hold the image, and nothing more. Close them first. */
void mix_files_compare(const mix_files *files);

void mix_files_remove(mix_files *files);

/* Has the library find that much memory available, or what the machine really has if 0. */
void mix_pretend_available(uint64_t bytes);

#endif
