#include "baselines/pread.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness/team.h"
#include "harness/trial.h"
#include "kernels/pattern.h"

enum {
    CLAIM_BLOCKS = 64
};

struct shared {
    const struct pread_loop *loop;
    uint32_t *held; /* for each place in the rings, its block's id plus 1 */
    int descriptors[MAX_TEAM_THREADS];
    atomic_uint next;
    atomic_uint wrong_words;
};

static uint32_t count_wrong(const uint64_t *block, uint64_t id, uint32_t words) {
    uint32_t wrong = 0;
    for (uint32_t i = 0; i < words; i++)
        wrong += block[i] != file_word(id * BLOCK_WORDS + i, 0);
    return wrong;
}

/* A shared descriptor would have the threads contend for its reference count. */
static int prepare(void *state, uint32_t rank) {
    struct shared *shared = state;
    return file_open(shared->loop->file, O_RDONLY | O_NOATIME, &shared->descriptors[rank]);
}

static int work(void *state, uint32_t rank) {
    struct shared *shared = state;
    const struct pread_loop loop = *shared->loop;
    int descriptor = shared->descriptors[rank];
    uint32_t *held = shared->held, done = 0, wrong = 0, first = 0;
    while ((first = atomic_fetch_add(&shared->next, CLAIM_BLOCKS)) < loop.count)
        for (uint32_t i = first; i < first + CLAIM_BLOCKS && i < loop.count; i++, done++) {
            size_t place = (size_t)rank * loop.ring_blocks + done % loop.ring_blocks;
            uint64_t *block = loop.rings + place * BLOCK_WORDS;
            ssize_t bytes = pread(descriptor, block, BLOCK_BYTES, (off_t)loop.ids[i] * BLOCK_BYTES);
            if (bytes != BLOCK_BYTES) {
                int error = bytes < 0 ? errno : ENODATA;
                return hr_set_error(-error, "pread: %s", strerror(error));
            }
            wrong += count_wrong(block, loop.ids[i], 1);
            held[place] = loop.ids[i] + 1;
        }
    atomic_fetch_add(&shared->wrong_words, wrong);
    return 0;
}

static void finish(void *state, uint32_t rank) {
    struct shared *shared = state;
    const struct pread_loop *loop = shared->loop;
    close(shared->descriptors[rank]);
    size_t first = (size_t)rank * loop->ring_blocks;
    uint32_t wrong = 0;
    for (size_t place = first; place < first + loop->ring_blocks && shared->held[place]; place++)
        wrong +=
            count_wrong(loop->rings + place * BLOCK_WORDS, shared->held[place] - 1, BLOCK_WORDS);
    atomic_fetch_add(&shared->wrong_words, wrong);
}

int pread_run(const struct pread_loop *loop, struct timer *timer) {
    struct shared shared = {
        .loop = loop, .held = calloc((size_t)loop->threads * loop->ring_blocks, sizeof(uint32_t))};
    if (!shared.held)
        return hr_set_error(-ENOMEM, "no room for the baseline's records");
    struct team_job job = {prepare, work, finish, &shared, loop->threads};
    int status = team_run(&job, timer);
    free(shared.held);
    uint32_t wrong = atomic_load(&shared.wrong_words);
    return status || !wrong ? status : hr_set_error(-EBADMSG, "%u words arrived wrong", wrong);
}
