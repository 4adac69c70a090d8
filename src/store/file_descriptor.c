/* Creating, opening, locking and closing a store's file. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/file.h"

enum {
    NEW_FILE_MODE = 0666,
    READER_SHARE = 8, /* Readers take at most an eighth of the process's descriptors. */
    PROC_PATH_BYTES = 32,
    WRITER_NAPS = 20,
    WRITER_NAP = 5 * HR_MILLISECOND
};

/* Across all stores, since the limit is the process's. */
static atomic_uint reader_count;

static int fail(int error, const char *action, const char *name) {
    return hr_set_error(-error, "cannot %s '%s': %s", action, name, strerror(error));
}

/* Gives a descriptor or a negative errno. Never one of the standard three: were the program to have
 * closed its standard output, its next printf() would land in the store. */
static int open_private(const char *path, int flags) {
    int descriptor = -1;
    do
        descriptor = open(path, flags | O_CLOEXEC | O_NOCTTY, NEW_FILE_MODE);
    while (descriptor < 0 && errno == EINTR);
    if (descriptor < 0)
        return -errno;
    if (descriptor > STDERR_FILENO)
        return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = errno;
    close(descriptor);
    return moved < 0 ? -error : moved;
}

int hr_file_reopen(const hr_file *file, const char *path, int flags) {
    /* The name may have passed to a FIFO since it was looked at, and that must not block. A block
     * device goes without the flag, which would let a drive with no medium open. */
    int descriptor = open_private(path, flags | (S_ISREG(file->status.st_mode) ? O_NONBLOCK : 0));
    /* Only a file gives this: its lease, such as a file server's, has yet to be given up. */
    if (descriptor == -EWOULDBLOCK)
        descriptor = open_private(path, flags);
    if (descriptor < 0)
        return descriptor;
    struct stat status;
    int error = fstat(descriptor, &status) ? errno : 0;
    if (!error && (status.st_dev != file->status.st_dev || status.st_ino != file->status.st_ino))
        error = ESTALE;
    if (!error && fcntl(descriptor, F_SETFL, flags) != 0)
        error = errno;
    if (error)
        close(descriptor);
    return error ? -error : descriptor;
}

uint64_t hr_file_size_limit(void) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    return MIN(limit.rlim_cur, INT64_MAX);
}

int hr_file_set_length(int descriptor, const char *name, uint64_t bytes) {
    int error = bytes > hr_file_size_limit() ? EFBIG : EINTR;
    while (error == EINTR)
        error = ftruncate(descriptor, (off_t)bytes) ? errno : 0;
    if (error)
        return hr_set_error(-error, "cannot make '%s' %" PRIu64 " bytes long: %s", name, bytes,
                            strerror(error));
    return 0;
}

/* Makes a new file's length and name durable. Gives an errno. */
static int sync_new_file(int descriptor, const char *name) {
    if (fsync(descriptor) != 0)
        return errno;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", name);
    int folder = open_private(dirname(path), O_RDONLY | O_DIRECTORY);
    if (folder == -EACCES) /* A folder may allow writing but not reading. */
        return syncfs(descriptor) ? errno : 0;
    if (folder < 0)
        return -folder;
    int error = fsync(folder) ? errno : 0;
    close(folder);
    return error == EINVAL ? 0 : error; /* Some file systems have no fsync() for folders. */
}

static int create(hr_file *file, uint64_t bytes, bool *created) {
    int descriptor = open_private(file->name, O_WRONLY | O_CREAT | O_EXCL);
    if (descriptor < 0)
        return descriptor == -EEXIST ? 0 : fail(-descriptor, "create", file->name);
    int status = hr_file_set_length(descriptor, file->name, bytes);
    int error = status ? 0 : sync_new_file(descriptor, file->name);
    if (error)
        status = fail(error, "create", file->name);
    close(descriptor);
    if (status)
        unlink(file->name);
    *created = !status;
    return status;
}

static int check_kind(const hr_file *file) {
    mode_t mode = file->status.st_mode;
    if (S_ISREG(mode) || S_ISBLK(mode))
        return 0;
    const char *kind = S_ISDIR(mode)    ? "a folder (directory)"
                       : S_ISFIFO(mode) ? "a FIFO (pipe)"
                       : S_ISSOCK(mode) ? "a socket"
                                        : "a character device";
    return hr_set_error(S_ISDIR(mode) ? -EISDIR : -EINVAL,
                        "cannot open '%s': it is %s, not a file or a block device", file->name,
                        kind);
}

uint32_t hr_file_sector_bytes(const hr_file *file) {
    int bytes = 0;
    if (S_ISBLK(file->status.st_mode))
        ioctl(file->backend.descriptor, BLKSSZGET, &bytes);
    return (uint32_t)bytes;
}

/* io_uring can hold a killed writer's file, and so its lock, for some milliseconds after the
 * process has been reaped. Gives whether to try again. */
static bool wait_for_writer(uint32_t *naps) {
    if (++*naps > WRITER_NAPS)
        return false;
    hr_sleep(WRITER_NAP);
    return true;
}

int hr_file_acquire(hr_file *file, hr_opening *opening, const hr_backend_request *request) {
    bool created = false;
    int status = request->flags & HR_CREATE ? create(file, request->create_bytes, &created) : 0;
    if (status)
        return status;
    /* Look first: merely opening a character device can have effects. */
    if (stat(file->name, &file->status) != 0)
        return fail(errno, "open", file->name);
    status = check_kind(file);
    if (!status)
        status = hr_opening_add_file(opening, file->name, &file->status, created);
    if (status)
        return status;

    /* On a block device, O_EXCL keeps a writer away from a mounted file system. */
    int exclusive = S_ISBLK(file->status.st_mode) ? O_EXCL : 0;
    int descriptor = 0;
    uint32_t naps = 0;
    do
        descriptor =
            hr_file_reopen(file, file->name, file->writable ? O_RDWR | exclusive : O_RDONLY);
    while (descriptor == -EBUSY && wait_for_writer(&naps));
    if (descriptor == -EBUSY)
        return hr_set_error(-EBUSY, "cannot write to '%s': it is mounted, or has another writer",
                            file->name);
    if (descriptor < 0)
        return fail(-descriptor, "open", file->name);
    file->backend.descriptor = descriptor;
    off_t end = lseek(descriptor, 0, SEEK_END);
    if (end < 0)
        return fail(errno, "find the length of", file->name);
    /* A loop device can claim a part of a last sector, which it then fails to read or write. */
    file->backend.bytes = (uint64_t)end - (uint64_t)end % MAX(hr_file_sector_bytes(file), 1);
    return 0;
}

/* The lock belongs to the descriptor, so it also stops a second writer in this process. It covers
 * one byte far beyond any data, because on SMB a lock would keep readers out of its range. */
static int set_lock(const hr_file *file, short type) {
    struct flock range = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = INT64_MAX - 1, .l_len = 1};
    return fcntl(file->backend.descriptor, F_OFD_SETLK, &range) ? errno : 0;
}

int hr_file_lock(const hr_file *file) {
    int error = 0;
    for (uint32_t naps = 0; (error = set_lock(file, F_WRLCK)) == EAGAIN || error == EACCES;)
        if (!wait_for_writer(&naps))
            return hr_set_error(-EBUSY, "cannot write to '%s': another writer has it open",
                                file->name);
    return error ? -ENOLCK : 0;
}

/* Threads that read through one descriptor fight over its reference count and read-ahead state, so
 * each gets its own while the process has plenty. */
int hr_file_add_reader(hr_file *file, atomic_int *reader) {
    int shared = file->backend.descriptor;
    int own = -1;
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    if (atomic_fetch_add_explicit(&reader_count, 1, memory_order_relaxed) <
        limit.rlim_cur / READER_SHARE) {
        char path[PROC_PATH_BYTES];
        snprintf(path, sizeof path, "/proc/self/fd/%d", shared);
        own = hr_file_reopen(file, path, O_RDONLY);
    }
    /* With very many executors, two may share a reader. This pairs with the acquire in file.c. */
    int chosen = 0;
    if (atomic_compare_exchange_strong_explicit(reader, &chosen, own < 0 ? shared : own,
                                                memory_order_acq_rel, memory_order_acquire))
        chosen = own < 0 ? shared : own;
    if (chosen == own)
        return own;
    if (own >= 0)
        close(own);
    atomic_fetch_sub_explicit(&reader_count, 1, memory_order_relaxed);
    return chosen;
}

void hr_file_release(hr_file *file) {
    for (int i = 0; i < HR_FILE_READERS; ++i) {
        int reader = atomic_load_explicit(&file->readers[i], memory_order_acquire);
        if (reader && reader != file->backend.descriptor) {
            close(reader);
            atomic_fetch_sub_explicit(&reader_count, 1, memory_order_relaxed);
        }
    }
    if (file->direct >= 0)
        close(file->direct);
    if (file->backend.descriptor < 0)
        return;
    if (file->writable) /* A forked child's copy of the descriptor would keep the lock alive. */
        set_lock(file, F_UNLCK);
    close(file->backend.descriptor);
}
