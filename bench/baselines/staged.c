#include "baselines/staged.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

#include "base/host.h"
#include "harness/team.h"

enum {
    MIN_SHARED_ROWS = 1024, /* Waking the threads takes longer than copying fewer. */
    ROWS_AHEAD = 8,
    CPU_LINE_BYTES = 64
};

struct staged_team {
    int (*body)(void *state, struct staged_team *team);
    void *state;
    uint32_t threads;
    pthread_barrier_t barrier;
    struct staged_rows rows;
    bool dismissed;
};

static void copy_share(const struct staged_rows *rows, size_t rank, size_t threads) {
    size_t end = rows->count * (rank + 1) / threads, bytes = rows->row_bytes;
    for (size_t i = rows->count * rank / threads; i < end; i++) {
        for (size_t byte = 0; i + ROWS_AHEAD < end && byte < bytes; byte += CPU_LINE_BYTES)
            __builtin_prefetch(rows->table + (size_t)rows->ids[i + ROWS_AHEAD] * bytes + byte);
        memcpy(rows->to + i * bytes, rows->table + (size_t)rows->ids[i] * bytes, bytes);
    }
}

void staged_gather(struct staged_team *team, struct staged_rows rows) {
    if (rows.count < MIN_SHARED_ROWS) {
        copy_share(&rows, 0, 1);
        return;
    }
    team->rows = rows;
    pthread_barrier_wait(&team->barrier);
    copy_share(&rows, 0, team->threads);
    pthread_barrier_wait(&team->barrier);
}

static int work(void *state, uint32_t rank) {
    struct staged_team *team = state;
    if (rank == 0) {
        int status = team->body(team->state, team);
        team->dismissed = true;
        pthread_barrier_wait(&team->barrier);
        return status;
    }
    for (;;) {
        pthread_barrier_wait(&team->barrier);
        if (team->dismissed)
            return 0;
        copy_share(&team->rows, rank, team->threads);
        pthread_barrier_wait(&team->barrier);
    }
}

int staged_run(int (*body)(void *state, struct staged_team *team), void *state,
               struct timer *timer) {
    struct staged_team team = {
        .body = body, .state = state, .threads = MIN(hr_core_count(), MAX_TEAM_THREADS)};
    pthread_barrier_init(&team.barrier, NULL, team.threads);
    int status =
        team_run(&(struct team_job){.work = work, .state = &team, .threads = team.threads}, timer);
    pthread_barrier_destroy(&team.barrier);
    return status;
}
