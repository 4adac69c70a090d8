#include "baselines/direct.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "harness/team.h"

struct shared {
    const struct direct_loop *loop;
    int descriptor;
    _Atomic uint64_t next;
};

static int work(void *state, uint32_t rank) {
    (void)rank;
    struct shared *shared = state;
    const struct direct_loop *loop = shared->loop;
    for (;;) {
        uint64_t at =
            atomic_fetch_add_explicit(&shared->next, loop->request_bytes, memory_order_relaxed);
        if (at >= loop->bytes)
            return 0;
        ssize_t got = pread(shared->descriptor, loop->buffer + at, loop->request_bytes,
                            (off_t)((loop->offset + at) % loop->file->bytes));
        int error = got < 0 ? errno : ENODATA;
        if (got != (ssize_t)loop->request_bytes)
            return hr_set_error(-error, "a read failed: %s", strerror(error));
    }
}

int direct_run(const struct direct_loop *loop, struct timer *timer) {
    struct shared shared = {.loop = loop};
    TRY(file_open(loop->file, O_DIRECT | O_RDONLY, &shared.descriptor));
    struct team_job job = {.work = work, .state = &shared, .threads = loop->threads};
    int status = team_run(&job, timer);
    close(shared.descriptor);
    return status;
}
