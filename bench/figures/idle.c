/* idle.cores */
#include <errno.h>

#include "figures/figures.h"
#include "figures/transfer.h"
#include "kernels/transfer.h"

enum {
    SETTLE_MILLISECONDS = 50
};

static const uint32_t reads[SCALE_COUNT] = {4096, 1024, 64};
static const uint32_t idle_milliseconds[SCALE_COUNT] = {400, 400, 20};

static void pause_for(uint32_t milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left) && errno == EINTR)
        continue;
}

int measure_idle_cores(struct trial *trial) {
    const struct session *session = trial->session;
    struct transfer transfer = {.count = reads[session->scale]};
    unsigned path = folder_check_disk(session->folder) ? HR_BUFFERED : HR_DIRECT;
    TRY(blocks_open_data(trial, HR_READ | path, &transfer.blocks));
    TRY(transfer_allocate(&transfer, false));
    struct kernel_side kernel = {&transfer, "hr_read_async", &bench_read_async,
                                 .shape = {.warps = 128, .lanes = transfer.blocks.lanes}};
    struct side burst = kernel_side_of(&kernel);
    result_note(trial->result, "idle", "%u ms, from %d ms after each run of reads",
                idle_milliseconds[session->scale], SETTLE_MILLISECONDS);

    struct series *cores = result_series(trial->result, NULL, "CPU time / wall time", "cores");
    for (; cores->runs < session->runs; cores->runs++) {
        double milliseconds = 0;
        TRY(measure_once(&burst, &milliseconds));
        pause_for(SETTLE_MILLISECONDS);
        struct timer timer;
        timer_start(&timer);
        pause_for(idle_milliseconds[session->scale]);
        timer_stop(&timer);
        cores->values[cores->runs] = timer.cpu_seconds / timer.seconds;
    }
    trial->result->value = cores;
    return 0;
}
