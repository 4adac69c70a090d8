/* The files behind one of the mix's stores, written and read without the library. */
#ifndef TESTS_MIX_FILES_H
#define TESTS_MIX_FILES_H

#include <limits.h>

#include "support/device.h"

typedef enum mix_store {
    MIX_BUFFERED,
    MIX_DIRECT,
    MIX_OFFSET, /* starts at byte 17 of its file, and ends before the file does */
    MIX_STRIPED,
    MIX_JITTER /* a simulated drive that reorders commands */
} mix_store;

enum {
    MIX_MOST_MEMBERS = 3
};

typedef struct mix_files {
    mix_store kind;
    const char *paths[MIX_MOST_MEMBERS];
    uint32_t count;
    char name[PATH_MAX];
    uint8_t *image; /* what the files hold, margins included */
    uint8_t *array; /* the store's part of that */
    uint64_t bytes; /* of the store */
} mix_files;

/* Fills new files with random bytes. */
void mix_files_create(mix_files *files, const char *label, mix_store kind, uint64_t bytes,
                      uint64_t seed);

hr_store *mix_files_open(const mix_files *files, hr_context *context, unsigned flags,
                         uint32_t line_bytes);

/* Fails the test unless the files hold the image, and nothing more. */
void mix_files_compare(const mix_files *files);

void mix_files_remove(mix_files *files);

#endif
