/* Reading and writing files on the calling thread. */
#ifndef HEADRACE_BASE_WHOLE_IO_H
#define HEADRACE_BASE_WHOLE_IO_H

#include <stddef.h>
#include <stdint.h>

/* The process's limit. A write or a length beyond it would raise SIGXFSZ, which ends the process.
 */
uint64_t hr_file_size_limit(void);

/* pread() or pwrite() of every byte. Returns 0, a negative errno, or -ENODATA at the file's end. */
int hr_read_all(int descriptor, void *to, size_t bytes, uint64_t offset);
int hr_write_all(int descriptor, const void *from, size_t bytes, uint64_t offset);

#endif
