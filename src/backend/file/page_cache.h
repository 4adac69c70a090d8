/* What the page cache holds of a file. */
#ifndef HEADRACE_BACKEND_FILE_PAGE_CACHE_H
#define HEADRACE_BACKEND_FILE_PAGE_CACHE_H

#include <stdint.h>
#include <sys/types.h>

enum {
    HR_WHOLLY_CACHED = 100
};

/* The percentage of a range of the file that is cached, from a sample whose size does not grow with
 * the range. 0 if there is no way to tell. */
uint32_t hr_page_cache_percent(int descriptor, uint64_t file_bytes, uint64_t start, uint64_t bytes);

/* Like pread(), but stops at the first byte that is not cached. Fails with EAGAIN if that is the
 * first, and with EOPNOTSUPP where the file system cannot do this. */
ssize_t hr_page_cache_read(int descriptor, void *buffer, size_t bytes, uint64_t offset);

#endif
