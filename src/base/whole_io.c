#include "base/whole_io.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

uint64_t hr_file_size_limit(void) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    return MIN(limit.rlim_cur, INT64_MAX);
}

int hr_read_all(int descriptor, void *to, size_t bytes, uint64_t offset) {
    for (size_t done = 0; done < bytes;) {
        ssize_t moved = pread(descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (moved <= 0 && (!moved || errno != EINTR))
            return moved ? -errno : -ENODATA;
        done += (size_t)MAX(moved, 0);
    }
    return 0;
}

int hr_write_all(int descriptor, const void *from, size_t bytes, uint64_t offset) {
    if (offset + bytes > hr_file_size_limit()) /* That write would raise SIGXFSZ. */
        return -EFBIG;
    for (size_t done = 0; done < bytes;) {
        ssize_t moved =
            pwrite(descriptor, (const char *)from + done, bytes - done, (off_t)(offset + done));
        if (moved <= 0 && (!moved || errno != EINTR))
            return moved ? -errno : -ENOSPC;
        done += (size_t)MAX(moved, 0);
    }
    return 0;
}
