/* The demo's file as plain POSIX calls see it: the reference that results are checked against. */
#ifndef DEMO_TABLE_H
#define DEMO_TABLE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct table {
    char name[PATH_MAX]; /* for hr_open() */
    int descriptor;
    uint64_t bytes;
};

/* Opens the user's file read-only or, for NULL, generates a table in $TMPDIR (or /var/tmp) that
 * goes when the process ends. */
void table_open(struct table *table, const char *path);

void table_read(const struct table *table, uint64_t offset, uint32_t bytes, void *to);

/* Asks the kernel to drop the file from its page cache. */
void table_evict(const struct table *table);

/* The same sequence on every run. */
uint64_t next_random(void);

#endif
