/* The thread that looks after a drive. It is on no command's path: it only makes the controller let
 * go of commands that have timed out, and calls the service kernel. The watchdog alerts it, and
 * cannot do this itself, since a reset may take a minute and the clock must go on. */
#include <stdlib.h>
#include <string.h>

#include "queue/nvme/drive.h"

enum {
    ABORT_AGE =
        HR_TICKS_PER_TIMEOUT + 1, /* in ticks since the admin thread first saw the command */
    RESET_AGE = ABORT_AGE + 2,
    SUSPICION_TICKS = RESET_AGE + 4,
    MAX_ABORTS = 16, /* at one tick; a reset is quicker for more */
    MIN_ABORT_TIME = HR_SECOND,
    BUSY_POLL_TIME = 200 * HR_MICROSECOND,
    IDLE_POLL_TIME = 4 * HR_MILLISECOND
};

void hr_admin_alert(hr_drive *drive) {
    atomic_store_explicit(&drive->suspicion, SUSPICION_TICKS, memory_order_relaxed);
}

static uint64_t timeout_of(const hr_drive *drive) {
    return (uint64_t)drive->initiator->options->timeout_ms * HR_MILLISECOND;
}

/* A controller that does not even answer this is reset. */
static void abort_command(hr_drive *drive, uint32_t pair_id, uint32_t id) {
    hr_nvme_controller *controller = drive->controller;
    uint64_t usual = controller->command_time;
    uint64_t timeout = timeout_of(drive);
    controller->command_time =
        timeout < MIN_ABORT_TIME ? MIN_ABORT_TIME : hr_smaller(timeout, usual);
    hr_nvme_abort(controller, pair_id, id);
    controller->command_time = usual;
}

/* Ages the commands that the controller holds, and returns the oldest's age plus one. */
static uint32_t age_commands(hr_drive *drive, bool aborts) {
    uint32_t oldest = 0;
    uint32_t aborts_left = aborts ? MAX_ABORTS : 0;
    for (const hr_ring_set *set = drive->sets; set < drive->sets + HR_RING_KINDS; ++set) {
        for (uint32_t i = 0; i < set->count; ++i) {
            uint32_t count = hr_recovery_survey(drive, set, i, true).held_count;
            for (const uint32_t *id = drive->held; id < drive->held + count; ++id) {
                uint64_t entry =
                    hr_atomic_load64(&hr_drive_entries(drive->inflight)[*id], HR_RELAXED);
                uint8_t *age = &drive->ages[*id];
                /* It waits for an alert at the age of abort, so that an abort precedes a reset. */
                *age = entry != drive->seen[*id] ? 0 : *age + (*age < ABORT_AGE || aborts);
                drive->seen[*id] = entry;
                oldest = *age >= oldest ? *age + 1U : oldest;
                if (*age >= ABORT_AGE && *age < RESET_AGE && aborts_left) {
                    abort_command(drive, set->pairs[i].id, *id);
                    --aborts_left;
                }
            }
        }
    }
    return oldest;
}

/* Age alone is no reason to act: device threads know whether a command is late or only in line. */
static void tick(hr_drive *drive) {
    unsigned suspicion = atomic_load_explicit(&drive->suspicion, memory_order_relaxed);
    if (suspicion)
        atomic_fetch_sub_explicit(&drive->suspicion, 1, memory_order_relaxed);
    uint32_t oldest = age_commands(drive, suspicion);
    if (oldest && hr_nvme_has_failed(drive->controller))
        hr_recovery_reset(drive, 0, HR_NVME_INTERNAL_ERROR);
    else if (oldest > RESET_AGE || !drive->controller->running)
        hr_recovery_reset(drive, ABORT_AGE, HR_NVME_ABORT_REQUESTED);
}

/* Calls the service if a completion has lain since the last look. Returns whether the rings are in
 * use. */
static bool look_for_neglect(hr_drive *drive, hr_pair_survey last[][HR_MAX_DRIVE_PAIRS]) {
    bool busy = false;
    bool neglected = false;
    for (hr_ring_kind kind = 0; kind < HR_RING_KINDS; ++kind) {
        for (uint32_t i = 0; i < drive->sets[kind].count; ++i) {
            hr_pair_survey now = hr_recovery_survey(drive, &drive->sets[kind], i, false);
            neglected |= (int32_t)(last[kind][i].posted - now.reaped) > 0;
            busy |= now.submitted != now.reaped || now.reaped != last[kind][i].reaped;
            last[kind][i] = now;
        }
    }
    if (neglected)
        drive->initiator->request_reaping(drive->initiator->reaper);
    return busy;
}

static void *run_admin(void *argument) {
    hr_drive *drive = argument;
    hr_pair_survey last[HR_RING_KINDS][HR_MAX_DRIVE_PAIRS];
    memset(last, 0, sizeof last);
    uint64_t tick_time = timeout_of(drive) / HR_TICKS_PER_TIMEOUT;
    uint64_t next_tick = hr_now() + tick_time;
    pthread_mutex_lock(&drive->admin.lock);
    while (!atomic_load_explicit(&drive->stopping, memory_order_relaxed)) {
        bool dead = atomic_load_explicit(&drive->dead, memory_order_relaxed);
        if (dead) {
            hr_recovery_refuse(drive);
        } else if (hr_now() >= next_tick) {
            tick(drive);
            next_tick = hr_now() + tick_time;
        }
        uint64_t backoff = drive->initiator->request_reaping || dead ? IDLE_POLL_TIME : tick_time;
        if (drive->initiator->request_reaping && look_for_neglect(drive, last))
            backoff = BUSY_POLL_TIME;
        hr_workers_sleep(&drive->admin, hr_now() + hr_smaller(backoff, tick_time));
    }
    pthread_mutex_unlock(&drive->admin.lock);
    return NULL;
}

int hr_admin_start(hr_drive *drive) {
    size_t slots = drive->initiator->state->slot_count;
    drive->seen = calloc(slots, sizeof *drive->seen);
    drive->ages = calloc(slots, sizeof *drive->ages);
    drive->answered = calloc(slots + 1, sizeof *drive->answered);
    drive->held = calloc(2 * (size_t)drive->initiator->options->queue_depth, sizeof *drive->held);
    if (!drive->seen || !drive->ages || !drive->answered || !drive->held)
        return hr_set_error(-ENOMEM, "out of memory for the drive");
    return hr_workers_start(&drive->admin, "hr-drive", run_admin, drive);
}

void hr_admin_stop(hr_drive *drive) {
    atomic_store_explicit(&drive->stopping, true, memory_order_relaxed);
    hr_workers_stop(&drive->admin, HR_NO_DEADLINE);
    free(drive->seen);
    free(drive->ages);
    free(drive->answered);
    free(drive->held);
}
