#include "backend/file/writer_lock.h"

#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"

enum {
    WRITER_SLEEPS = 20,
    WRITER_SLEEP = 5 * HR_MILLISECOND
};

/* The bytes lie far beyond any data, because on SMB a lock would keep readers out of its range. The
 * last is a sole writer's, and each sharer has one of those before it. The tokens come first. */
static const int64_t sole_byte = INT64_MAX - 1;
static const int64_t sharer_bytes = INT64_C(1) << 48;

static struct flock lock_of(short type, int64_t first, int64_t count) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
}

static struct flock on_every_byte(short type) {
    return lock_of(type, sole_byte - sharer_bytes, sharer_bytes + 1);
}

static struct flock on_sharer(uint64_t id) {
    return lock_of(F_WRLCK, sole_byte - 1 - (int64_t)(id % ((uint64_t)sharer_bytes / 2)), 1);
}

static struct flock on_token(short type, uint16_t token) {
    return lock_of(type, sole_byte - sharer_bytes + token, 1);
}

bool hr_wait_for_writer(uint32_t *sleeps) {
    if (++*sleeps > WRITER_SLEEPS)
        return false;
    hr_sleep(WRITER_SLEEP);
    return true;
}

static int try_lock(int descriptor, struct flock range) {
    if (fcntl(descriptor, F_OFD_SETLK, &range) == 0)
        return 0;
    return errno == EAGAIN || errno == EACCES ? -EBUSY : -ENOLCK;
}

static int set_lock(int descriptor, struct flock range) {
    int status = 0;
    for (uint32_t sleeps = 0; (status = try_lock(descriptor, range)) == -EBUSY;)
        if (!hr_wait_for_writer(&sleeps))
            break;
    return status;
}

static bool find_conflict(int descriptor, struct flock range) {
    return fcntl(descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

int hr_lock_as_writer(int descriptor) {
    return set_lock(descriptor, lock_of(F_WRLCK, sole_byte, 1));
}

int hr_lock_as_sharer(int descriptor, uint64_t id) {
    int status = set_lock(descriptor, lock_of(F_RDLCK, sole_byte, 1));
    return status ? status : set_lock(descriptor, on_sharer(id));
}

int hr_lock_out_writers(int descriptor) {
    return set_lock(descriptor, on_every_byte(F_RDLCK));
}

void hr_unlock(int descriptor) {
    set_lock(descriptor, on_every_byte(F_UNLCK));
}

bool hr_has_writer(int descriptor) {
    return find_conflict(descriptor, on_every_byte(F_RDLCK));
}

bool hr_has_sharer(int descriptor) {
    return find_conflict(descriptor, lock_of(F_RDLCK, sole_byte - sharer_bytes, sharer_bytes));
}

int hr_take_token(int descriptor, uint16_t token) {
    return try_lock(descriptor, on_token(F_WRLCK, token));
}

void hr_return_token(int descriptor, uint16_t token) {
    try_lock(descriptor, on_token(F_UNLCK, token));
}
