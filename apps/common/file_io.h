/* Reads of files, and temporary files. Failures name the file in hr_last_error(). */
#ifndef APPS_COMMON_FILE_IO_H
#define APPS_COMMON_FILE_IO_H

#include "tensorfile/files.h"

/* Reads all of a range, or fails as file_error() does: with -ENODATA if the file ends within it. */
int file_read(int descriptor, uint64_t offset, void *to, uint64_t bytes, const char *action,
              const char *name);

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
