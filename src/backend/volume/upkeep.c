#include "backend/volume/upkeep.h"

#include <inttypes.h>
#include <stdio.h>

#include "backend/volume/holding.h"
#include "backend/volume/label_lock.h"
#include "backend/volume/workers.h"
#include "base/options.h"

enum {
    STEP_BANDS = 8,
    LONGEST_SLEEP = 50 * HR_MILLISECOND
};

typedef struct step {
    hr_pass *pass;
    uint32_t bands[STEP_BANDS];
    int statuses[STEP_BANDS];
} step;

int hr_upkeep_visit_begin(hr_pool *pool, bool writes, const char *call, hr_io_channel *channel) {
    int status = hr_pool_usable(pool, writes, call);
    if (status || (status = hr_io_channel_open(pool->drives, channel)))
        return status;
    hr_turn_take(pool->drives);
    status = hr_label_catch_up(channel);
    return status ? hr_upkeep_visit_end(channel, status) : 0;
}

int hr_upkeep_visit_end(hr_io_channel *channel, int status) {
    hr_turn_give(channel->pool);
    hr_io_channel_close(channel);
    return status;
}

int hr_pass_begin(hr_pool *pool, bool writes, const char *call, hr_upkeep *upkeep, hr_pass *pass) {
    *pass = (hr_pass){.results = upkeep, .started_at = hr_now()};
    int status = hr_options_copy(&pass->settings, sizeof pass->settings, upkeep, "hr_upkeep");
    if (status || (status = hr_upkeep_visit_begin(pool, writes, call, &pass->channel)))
        return status;
    if (pool->drives->in_upkeep)
        return hr_upkeep_visit_end(&pass->channel, hr_set_error(-EBUSY,
                                                                "the upkeep of the pool '%s' is "
                                                                "under way already",
                                                                pool->drives->path));
    pool->drives->in_upkeep = true;
    pass->waiter = &pool->waiter;
    return 0;
}

static uint64_t count_of(const _Atomic uint64_t *counter) {
    return atomic_load_explicit(counter, memory_order_relaxed);
}

int hr_pass_end(hr_pass *pass, int status) {
    hr_upkeep *outcome = &pass->settings;
    outcome->bytes = count_of(&pass->counts.bytes);
    outcome->bad_blocks = count_of(&pass->counts.bad);
    outcome->repaired_blocks = count_of(&pass->counts.repaired);
    outcome->lost_blocks = count_of(&pass->counts.lost);
    if (pass->results)
        memcpy(pass->results, outcome, MIN(outcome->size, sizeof *outcome));
    hr_drives *pool = pass->channel.pool;
    if (!status && outcome->lost_blocks) {
        char names[HR_MESSAGE_BYTES] = "";
        hr_drives_name_members(pool, hr_drives_suspects(pool), names, sizeof names);
        status = hr_set_error(-EIO, "%" PRIu64 " blocks of the pool '%s' are beyond repair: %s",
                              outcome->lost_blocks, pool->path, names);
    }
    pool->in_upkeep = false;
    return hr_upkeep_visit_end(&pass->channel, status);
}

typedef struct tour {
    hr_pass *pass;
    const char *verb;
    int (*work)(hr_pass *pass, const hr_volume *volume);
} tour;

/* Sets `is_taken` if another writer has the volume. One that has been deleted needs no work. */
static int work_on(const tour *round, uint64_t id, const hr_waiter *waiter, bool *is_taken) {
    hr_io_channel *channel = &round->pass->channel;
    const hr_volume *volume = hr_volume_with_id(channel->pool, id);
    if (!volume || !channel->pool->writable)
        return volume ? round->work(round->pass, volume) : 0;
    char text[HR_MESSAGE_BYTES];
    snprintf(text, sizeof text, "%s the volume '%s'", round->verb, volume->entry.name);
    hr_holding *holding = NULL;
    int status = hr_holding_take(channel, hr_whole_volume(volume), text, waiter, &holding);
    *is_taken = status == -EBUSY;
    if (status)
        return status == -ENOENT ? 0 : status;
    hr_saved_error saved = hr_error_save(round->work(round->pass, holding->volume));
    int given = hr_holding_give(channel, holding);
    return saved.status ? hr_error_restore(&saved) : given;
}

int hr_pass_volumes(hr_pass *pass, const char *verb, bool (*wanted)(const hr_volume *volume),
                    int (*work)(hr_pass *pass, const hr_volume *volume)) {
    const hr_drives *pool = pass->channel.pool;
    tour round = {pass, verb, work};
    uint64_t ids[HR_MAX_VOLUMES];
    uint32_t count = 0;
    for (uint32_t v = 0; v < pool->label.volume_count; ++v)
        if (!wanted || wanted(pool->volumes[v]))
            ids[count++] = pool->volumes[v]->entry.id;
    uint32_t left = 0;
    int status = 0;
    for (uint32_t i = 0; i < count && !status; ++i) {
        bool is_taken = false;
        status = work_on(&round, ids[i], NULL, &is_taken);
        if (is_taken) {
            ids[left++] = ids[i];
            status = 0;
        }
    }
    for (uint32_t i = 0; i < left && !status; ++i)
        status = work_on(&round, ids[i], pass->waiter, &(bool){false});
    return status;
}

/* Reports progress, and waits for as long as the limit on the rate asks. Without the turn. */
static int pace(const hr_pass *pass) {
    const hr_upkeep *settings = &pass->settings;
    double seconds = settings->bytes_per_second ? (double)count_of(&pass->counts.bytes) /
                                                      (double)settings->bytes_per_second
                                                : 0;
    for (;;) {
        if (settings->progress &&
            settings->progress(settings->argument, pass->done, MAX(pass->done, pass->total)))
            return hr_set_error(-ECANCELED, "the upkeep of the pool '%s' was stopped",
                                pass->channel.pool->path);
        double ahead = seconds * HR_SECOND - (double)(hr_now() - pass->started_at);
        if (ahead <= 0)
            return 0;
        hr_sleep((uint64_t)MIN(ahead, LONGEST_SLEEP));
    }
}

static void visit_band(hr_io_channel *channel, void *state, uint32_t index) {
    step *work = state;
    hr_spot spot = work->pass->spot;
    spot.stripe = work->bands[index] * spot.volume->band_stripes;
    work->statuses[index] = work->pass->visit(channel, work->pass, spot);
}

/* The threads that met the failure kept its message. */
static int explain(hr_pass *pass, int status) {
    int cause = hr_volume_check_available(pass->spot.volume);
    if (cause)
        return cause;
    return hr_set_error(status, "cannot go through the volume '%s': %s",
                        pass->spot.volume->entry.name,
                        status == -ESTALE ? "another writer has changed the pool"
                        : status == -EIO  ? "every copy of an extent's map is damaged"
                                          : strerror(-status));
}

int hr_pass_step(hr_pass *pass) {
    hr_drives *pool = pass->channel.pool;
    int status = hr_drives_check_frozen(pool);
    if (status)
        return status;
    if ((status = hr_page_load(&pass->channel, &pass->spot, 0, HR_PAGE_CACHED, &pass->map, NULL)))
        return explain(pass, status);
    step work = {.pass = pass};
    uint32_t maximum = pass->settings.bytes_per_second ? 1 : STEP_BANDS;
    uint32_t count = 0;
    uint32_t band = pass->band;
    for (; band < pass->spot.volume->extent_bands && count < maximum; ++band)
        if (hr_map_has(&pass->map, band))
            work.bands[count++] = band;
    hr_pool_workers_spread(&pass->channel, count, visit_band, &work);
    for (uint32_t i = 0; i < count; ++i)
        if (work.statuses[i])
            return explain(pass, work.statuses[i]);
    pass->done += band - pass->band;
    pass->band = band;
    hr_turn_give(pool);
    status = pace(pass);
    hr_turn_take(pool);
    return status;
}
