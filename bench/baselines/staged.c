#include "baselines/staged.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

#include "base/host.h"
#include "harness/crew.h"

enum {
    MIN_SHARED_ROWS = 1024, /* Waking the threads takes longer than copying fewer. */
    ROWS_AHEAD = 8,
    CPU_LINE_BYTES = 64
};

struct staged_crew {
    int (*body)(void *state, struct staged_crew *crew);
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

void staged_gather(struct staged_crew *crew, struct staged_rows rows) {
    if (rows.count < MIN_SHARED_ROWS) {
        copy_share(&rows, 0, 1);
        return;
    }
    crew->rows = rows;
    pthread_barrier_wait(&crew->barrier);
    copy_share(&rows, 0, crew->threads);
    pthread_barrier_wait(&crew->barrier);
}

static int work(void *state, uint32_t rank) {
    struct staged_crew *crew = state;
    if (rank == 0) {
        int status = crew->body(crew->state, crew);
        crew->dismissed = true;
        pthread_barrier_wait(&crew->barrier);
        return status;
    }
    for (;;) {
        pthread_barrier_wait(&crew->barrier);
        if (crew->dismissed)
            return 0;
        copy_share(&crew->rows, rank, crew->threads);
        pthread_barrier_wait(&crew->barrier);
    }
}

int staged_run(int (*body)(void *state, struct staged_crew *crew), void *state,
               struct timer *timer) {
    struct staged_crew crew = {
        .body = body, .state = state, .threads = MIN(hr_core_count(), MAX_CREW)};
    pthread_barrier_init(&crew.barrier, NULL, crew.threads);
    int status =
        crew_run(&(struct crew_job){.work = work, .state = &crew, .threads = crew.threads}, timer);
    pthread_barrier_destroy(&crew.barrier);
    return status;
}
