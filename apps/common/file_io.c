#include "apps/common/file_io.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/whole_io.h"

int file_read(int descriptor, uint64_t offset, void *to, uint64_t bytes, const char *action,
              const char *name) {
    errno = -hr_read_all(descriptor, to, bytes, offset);
    return errno ? file_error(action, name) : 0;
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
    errno = -hr_write_all(file->descriptor, from, bytes, offset);
    return errno ? file_error("write a temporary file in", file->folder) : 0;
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
