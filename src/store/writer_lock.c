#include "store/writer_lock.h"

#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"

enum {
    WRITER_NAPS = 20,
    WRITER_NAP = 5 * HR_MILLISECOND
};

/* One byte far beyond any data, because on SMB a lock would keep readers out of its range. */
static struct flock lock_of(short type) {
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = INT64_MAX - 1, .l_len = 1};
}

bool hr_wait_for_writer(uint32_t *naps) {
    if (++*naps > WRITER_NAPS)
        return false;
    hr_sleep(WRITER_NAP);
    return true;
}

static int set_lock(int descriptor, short type) {
    struct flock range = lock_of(type);
    for (uint32_t naps = 0; fcntl(descriptor, F_OFD_SETLK, &range) != 0;) {
        if (errno != EAGAIN && errno != EACCES)
            return -ENOLCK;
        if (!hr_wait_for_writer(&naps))
            return -EBUSY;
    }
    return 0;
}

int hr_lock_as_writer(int descriptor) {
    return set_lock(descriptor, F_WRLCK);
}

int hr_lock_out_writers(int descriptor) {
    return set_lock(descriptor, F_RDLCK);
}

void hr_unlock(int descriptor) {
    set_lock(descriptor, F_UNLCK);
}

bool hr_has_writer(int descriptor) {
    struct flock range = lock_of(F_RDLCK);
    return fcntl(descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}
