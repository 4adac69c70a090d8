/* A list of 64-bit words of any length in little memory: append them all, then read them back in
 * order, as often as needed. A short list never touches the disk. */
#ifndef APPS_COMMON_SPOOL_H
#define APPS_COMMON_SPOOL_H

#include "apps/common/file_io.h"

enum {
    SPOOL_BUFFER_WORDS = 1 << 15
};

/* Start from zeros, with `folder` set as for temporary_open(). */
typedef struct spool {
    const char *folder;
    uint64_t count;
    uint64_t *tail; /* the words after the last full buffer; the others are in the file */
    temporary file;
} spool;

int spool_append(spool *list, uint64_t word);

/* Reads `count` words from number `first` on. They must all exist. */
int spool_read(const spool *list, uint64_t first, size_t count, uint64_t *words);

void spool_free(spool *list);

#endif
