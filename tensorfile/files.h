/* File calls that name their failures, and temporary files. */
#ifndef TENSORFILE_FILES_H
#define TENSORFILE_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Sets "cannot ACTION NAME: CAUSE" from errno, and gives the negative errno. */
int file_error(const char *action, const char *name);

/* Reads all of a range, or fails as file_error() does: with -ENODATA if the file ends within it. */
int file_read(int descriptor, uint64_t offset, void *to, uint64_t bytes, const char *action,
              const char *name);

/* Whether a name ends in `suffix`, in any letter case. */
bool has_suffix(const char *name, const char *suffix);

/* Zeroed memory for `count` items. Sets an error that says what it was for if it returns NULL. */
void *allocate(uint64_t count, size_t item_bytes, const char *purpose);

/* A file with no name, so that nothing is left of it however the process ends. */
typedef struct temporary {
    const char *folder; /* NULL until the file is open */
    int descriptor;
} temporary;

/* A NULL `folder` means $TMPDIR, or else /var/tmp or /tmp. The string must outlive the file. */
int temporary_open(temporary *file, const char *folder);
int temporary_write(const temporary *file, uint64_t offset, const void *from, size_t bytes);
int temporary_read(const temporary *file, uint64_t offset, void *to, size_t bytes);
int temporary_truncate(const temporary *file, uint64_t bytes);

/* Does nothing to a zeroed or closed file. */
void temporary_close(temporary *file);

#endif
