#include "tensorfile/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "headrace/headrace.h"

int file_error(const char *action, const char *name) {
    int cause = errno ? errno : EIO;
    return hr_set_error(-cause, "cannot %s %s: %s", action, name, strerror(cause));
}

int file_read(int descriptor, uint64_t offset, void *to, uint64_t bytes, const char *action,
              const char *name) {
    for (uint64_t done = 0; done < bytes;) {
        errno = ENODATA;
        ssize_t moved = pread(descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (moved <= 0)
            return file_error(action, name);
        done += (uint64_t)moved;
    }
    return 0;
}

bool has_suffix(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length >= strlen(suffix) && strcasecmp(name + length - strlen(suffix), suffix) == 0;
}

void *allocate(uint64_t count, size_t item_bytes, const char *purpose) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (!memory)
        hr_set_error(-ENOMEM, "out of memory: %" PRIu64 " bytes are needed for %s",
                     count * item_bytes, purpose);
    return memory;
}

static const char *default_folder(void) {
    const char *folder = getenv("TMPDIR");
    if (folder && *folder)
        return folder;
    /* /tmp is often held in memory. */
    return access("/var/tmp", W_OK | X_OK) == 0 ? "/var/tmp" : "/tmp";
}

int temporary_open(temporary *file, const char *folder) {
    folder = folder ? folder : default_folder();
    char path[PATH_MAX];
    int descriptor = -1;
    errno = ENAMETOOLONG;
    if (snprintf(path, sizeof path, "%s/headrace-XXXXXX", folder) < (int)sizeof path)
        descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        return file_error("create a temporary file in", folder);
    unlink(path);
    *file = (temporary){folder, descriptor};
    return 0;
}

int temporary_write(const temporary *file, uint64_t offset, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t moved = pwrite(file->descriptor, (const char *)from + done, bytes - done,
                               (off_t)(offset + done));
        if (moved < 0)
            return file_error("write a temporary file in", file->folder);
        done += (size_t)moved;
    }
    return 0;
}

int temporary_read(const temporary *file, uint64_t offset, void *to, size_t bytes) {
    return file_read(file->descriptor, offset, to, bytes, "read a temporary file in", file->folder);
}

int temporary_truncate(const temporary *file, uint64_t bytes) {
    if (ftruncate(file->descriptor, (off_t)bytes))
        return file_error("shorten a temporary file in", file->folder);
    return 0;
}

void temporary_close(temporary *file) {
    if (file->folder)
        close(file->descriptor);
    file->folder = NULL;
}
