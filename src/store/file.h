/* The back end for a file or a block device, as its parts see it. */
#ifndef HEADRACE_STORE_FILE_H
#define HEADRACE_STORE_FILE_H

#include <stdatomic.h>

#include "store/flush.h"
#include "store/opening.h"

typedef enum hr_file_reads {
    HR_READS_DIRECT,  /* O_DIRECT, through the executor */
    HR_READS_INLINE,  /* copied in start() */
    HR_READS_NO_WAIT, /* copied in start() if cached, and otherwise through the executor */
    HR_READS_QUEUED   /* buffered, through the executor */
} hr_file_reads;

enum {
    HR_FILE_READERS = 32
};

typedef struct hr_file {
    hr_backend backend;  /* Its descriptor is the buffered one, and holds the writer's lock. */
    struct stat status;  /* as it was opened */
    uint64_t size_limit; /* hr_file_size_limit() at that time */
    hr_file_reads reads;
    bool writable;
    bool in_memory;
    int direct;               /* the descriptor with O_DIRECT, or -1 */
    uint32_t alignment;       /* what O_DIRECT needs */
    uint32_t write_alignment; /* what a write needs to share no page with its neighbours */
    atomic_int readers[HR_FILE_READERS]; /* each executor's descriptor for copying; 0 until used */
    hr_flusher flusher;
    char name[];
} hr_file;

/* ---- file_descriptor.c ---- */

/* Finds or creates the file, opens backend.descriptor, and sets `status` and backend.bytes. */
int hr_file_acquire(hr_file *file, hr_opening *opening, const hr_backend_request *request);

/* A block device's sector size, or 0 for a file. */
uint32_t hr_file_sector_bytes(const hr_file *file);

/* Takes the writer's lock. Gives -ENOLCK, and sets no error, if the file system has no locks. */
int hr_file_lock(const hr_file *file);

/* Another descriptor for the same file, by way of `path`, or a negative errno. */
int hr_file_reopen(const hr_file *file, const char *path, int flags);

/* Sets and gives the descriptor for one of file->readers. */
int hr_file_add_reader(hr_file *file, atomic_int *reader);

/* Drops the lock, and closes every descriptor. */
void hr_file_release(hr_file *file);

/* The process's limit. A write or a length beyond it would raise SIGXFSZ, which ends the process.
 */
uint64_t hr_file_size_limit(void);

/* ftruncate(), with hr_last_error(). */
int hr_file_set_length(int descriptor, const char *name, uint64_t bytes);

/* ---- file_path.c ---- */

/* Chooses between O_DIRECT and the page cache, and explains the choice. */
void hr_file_choose_path(hr_file *file, const hr_backend_request *request);

#endif
