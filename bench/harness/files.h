/* Generated files. They have no name in their folder, so they vanish with the process, however it
 * ends. Calls give 0 or a negative errno, with the cause in hr_last_error(). */
#ifndef BENCH_HARNESS_FILES_H
#define BENCH_HARNESS_FILES_H

#include <stddef.h>
#include <stdint.h>

struct scratch_file {
    char path[32]; /* opens it again, through /proc; empty while there is no file */
    int descriptor;
    uint64_t bytes;
};

int file_create(const char *folder, struct scratch_file *file);
int file_create_in_memory(struct scratch_file *file);
void file_close(struct scratch_file *file);

/* Opens another descriptor. */
int file_open(const struct scratch_file *file, int flags, int *descriptor);

/* Adds bytes at the end, through the page cache. */
int file_append(struct scratch_file *file, const void *data, size_t bytes);

/* Writes generation 0 of the pattern to an empty file, durably. `bytes` is a multiple of 1 MiB. */
int file_fill(struct scratch_file *file, uint64_t bytes);

/* Takes the whole file out of the page cache, or brings it in. */
int file_evict(const struct scratch_file *file);
int file_warm(const struct scratch_file *file);

/* -ENOTSUP if the folder's files live in memory or cannot be opened with O_DIRECT. */
int folder_check_disk(const char *folder);

#endif
