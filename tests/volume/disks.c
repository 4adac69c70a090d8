#include "disks.h"

#include "backend/volume/coding.h"
#include "io/queue.h"
#include "support/scratch.h"

enum {
    SECTOR = 512,
    SECTORS = HR_BLOCK_BYTES / SECTOR,
    MAX_EVENTS = 1 << 16,
    MAX_BLOCKS = 1 << 18,
    RUBBISH = 0xDB
};

typedef struct member {
    hr_backend backend;
    uint32_t number;
} member;

disk disks[DISKS];
atomic_bool disks_cached;
void (*disks_hook)(const hr_io *io);
_Atomic uint64_t disks_copies;
const char *const disk_names[DISKS] = {"mem://0", "mem://1", "mem://2",  "mem://3",
                                       "mem://4", "mem://5", "mem://6",  "mem://7",
                                       "mem://8", "mem://9", "mem://10", "mem://11"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static disk_image now;
static uint8_t *made[MAX_BLOCKS];
static size_t made_count;
static disk_history *recording;
static hr_io_queue held;
static uint64_t ignored_first, ignored_end;
static const uint8_t zeros[HR_BLOCK_BYTES];

static uint8_t *new_block(const void *data) {
    assert_true(made_count < MAX_BLOCKS);
    uint8_t *block = made[made_count++] = malloc(HR_BLOCK_BYTES);
    assert_non_null(block);
    return memcpy(block, data, HR_BLOCK_BYTES);
}

const uint8_t *disk_block(uint32_t number, uint64_t block) {
    return now.blocks[number][block] ? now.blocks[number][block] : zeros;
}

uint8_t *disk_edit(uint32_t number, uint64_t block) {
    pthread_mutex_lock(&lock);
    uint8_t *copy = new_block(disk_block(number, block));
    now.blocks[number][block] = copy;
    pthread_mutex_unlock(&lock);
    return copy;
}

size_t disks_mark(void) {
    return made_count;
}

void disks_free_since(size_t mark) {
    while (made_count > mark)
        free(made[--made_count]);
}

void disks_reset(uint32_t blocks) {
    disks_free_since(0);
    memset(&now, 0, sizeof now);
    for (uint32_t i = 0; i < DISKS; ++i)
        disks[i] = (disk){.blocks = blocks};
    disks_ignore(0, 0);
    recording = NULL;
    disks_hook = NULL;
}

void disks_ignore(uint64_t first, uint64_t end) {
    pthread_mutex_lock(&lock);
    ignored_first = first;
    ignored_end = end;
    pthread_mutex_unlock(&lock);
}

void disks_unplug(uint32_t mask) {
    for (uint32_t i = 0; i < DISKS; ++i)
        atomic_store(&disks[i].unplugged, mask >> i & 1);
}

static void copy_image(disk_image *to, const disk_image *from, uint32_t mask) {
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < DISKS; ++i)
        if (mask >> i & 1)
            memcpy(to->blocks[i], from->blocks[i], disks[i].blocks * sizeof(uint8_t *));
    pthread_mutex_unlock(&lock);
}

void disks_save(disk_image *image) {
    copy_image(image, &now, ~0U);
}

void disks_restore(const disk_image *image, uint32_t mask) {
    copy_image(&now, image, mask);
}

/* The label with the most journals, of which a crash may have left only a part of the copies. */
static const hr_label *widest_label(void) {
    static const hr_label none;
    const hr_label *widest = &none;
    for (uint32_t copy = 0; copy < 2 * DISKS; ++copy) {
        const hr_label *label =
            (const hr_label *)disk_block(copy / 2, copy % 2 ? HR_SECOND_LABEL_BLOCK : 0);
        if (label->journal_count > widest->journal_count && hr_is_sealed(label, HR_BLOCK_BYTES))
            widest = label;
    }
    return widest;
}

void disks_release_journals(uint64_t journals) {
    hr_lease_record record = {.magic = HR_LEASE_MAGIC, .session = 1, .settled = UINT64_MAX};
    hr_seal(&record, sizeof record);
    const hr_label *label = widest_label();
    for (uint32_t i = 0; i < DISKS * MIN(hr_journal_count(label), HR_MAX_JOURNALS); ++i) {
        uint32_t number = i % DISKS;
        uint32_t journal = i / DISKS;
        uint64_t lease =
            journal ? disks[number].blocks - hr_end_blocks(label) - journal * hr_journal_span(label)
                    : HR_FIRST_LEASE_BLOCK;
        if (!(journals >> journal & 1) || lease > MAX_DISK_BLOCKS - HR_LEASE_BLOCKS ||
            !memcmp(disk_block(number, lease + HR_CLAIM_BLOCK), zeros, sizeof record))
            continue;
        memcpy(disk_edit(number, lease + HR_CLAIM_BLOCK), &record, sizeof record);
        memcpy(disk_edit(number, lease + HR_RELEASE_BLOCK), &record, sizeof record);
    }
}

void disks_release_leases(void) {
    disks_release_journals(UINT64_MAX);
}

static void record(uint32_t number, uint64_t block, const uint8_t *data) {
    if (!recording)
        return;
    assert_true(recording->count < MAX_EVENTS);
    recording->events[recording->count++] = (struct disk_event){number, (uint32_t)block, data};
}

static int perform(uint32_t number, const hr_io *io) {
    disk *self = &disks[number];
    uint64_t first = io->offset / HR_BLOCK_BYTES;
    assert_int_equal((io->offset | io->bytes) % HR_BLOCK_BYTES, 0);
    assert_true(first + io->bytes / HR_BLOCK_BYTES <= self->blocks);
    if (io->kind != HR_IO_READ && atomic_load(&self->writes_left) > 0 &&
        atomic_fetch_sub(&self->writes_left, 1) == 1)
        atomic_store(&self->unplugged, true);
    if (atomic_load(&self->unplugged))
        return -EIO;
    bool is_lease = io->kind == HR_IO_FLUSH ? self->lease_is_unflushed
                                            : first - HR_FIRST_LEASE_BLOCK <= HR_RELEASE_BLOCK;
    self->lease_is_unflushed = is_lease && io->kind == HR_IO_WRITE;
    atomic_int *shortage_in = is_lease ? &self->lease_shortage_in : &self->shortage_in;
    if (atomic_load(shortage_in) > 0 && atomic_fetch_sub(shortage_in, 1) == 1)
        return -ENOMEM;
    if (io->kind != HR_IO_READ && atomic_load(&self->write_error))
        return atomic_load(&self->write_error);
    if (io->kind == HR_IO_FLUSH)
        record(number, 0, NULL);
    for (uint64_t at = 0; at < io->bytes; at += HR_BLOCK_BYTES) {
        uint64_t block = first + at / HR_BLOCK_BYTES;
        bool is_bad = block && atomic_load(&self->bad_block) == block;
        if (io->kind == HR_IO_READ) {
            if (is_bad)
                return -EIO;
            atomic_fetch_add(&self->blocks_read, 1);
            memcpy((char *)io->buffer + at, disk_block(number, block), HR_BLOCK_BYTES);
        } else if (block < ignored_first || block >= ignored_end) {
            if (is_bad)
                atomic_store(&self->bad_block, 0);
            atomic_fetch_add(&self->blocks_written, 1);
            record(number, block, now.blocks[number][block] = new_block((char *)io->buffer + at));
        }
    }
    return 0;
}

static void free_copy(hr_io *io, int status) {
    (void)status;
    free(io);
}

/* Renewals are lost, as one that landed late would make its writer look alive for a while. */
static void hold_a_copy(uint32_t number, const hr_io *io) {
    if (io->kind != HR_IO_WRITE ||
        !memcmp(((const hr_lease_record *)io->buffer)->magic, HR_LEASE_MAGIC, HR_MAGIC_BYTES))
        return;
    hr_io *late = malloc(sizeof *late + io->bytes);
    assert_non_null(late);
    *late = *io;
    late->buffer = memcpy(late + 1, io->buffer, io->bytes);
    late->descriptor = (int)number;
    late->done = free_copy;
    pthread_mutex_lock(&lock);
    hr_io_queue_push(&held, late);
    pthread_mutex_unlock(&lock);
}

static void start(hr_backend *backend, hr_io *io, hr_executor *executor) {
    (void)executor;
    uint32_t number = ((member *)backend)->number;
    if (disks_hook)
        disks_hook(io);
    int error = atomic_load(&disks[number].cut_off);
    if (error) {
        hold_a_copy(number, io);
        io->done(io, error);
        return;
    }
    pthread_mutex_lock(&lock);
    bool hangs = atomic_load(&disks[number].hung);
    int status = hangs ? 0 : perform(number, io);
    io->descriptor = (int)number;
    if (hangs)
        hr_io_queue_push(&held, io);
    pthread_mutex_unlock(&lock);
    if (!hangs)
        io->done(io, status);
}

static bool copy(hr_backend *backend, const hr_io *io, const hr_executor *executor) {
    (void)executor;
    uint32_t number = ((member *)backend)->number;
    if (!atomic_load(&disks_cached) || atomic_load(&disks[number].hung))
        return false;
    pthread_mutex_lock(&lock);
    bool copied = perform(number, io) == 0;
    pthread_mutex_unlock(&lock);
    atomic_fetch_add(&disks_copies, copied);
    return copied;
}

void disks_release(void) {
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < DISKS; ++i)
        atomic_store(&disks[i].hung, false);
    for (hr_io *io; (io = hr_io_queue_pop(&held));) {
        int status = io->kind == HR_IO_READ ? 0 : perform((uint32_t)io->descriptor, io);
        if (io->kind == HR_IO_READ)
            memset(io->buffer, RUBBISH, io->bytes);
        pthread_mutex_unlock(&lock);
        io->done(io, status);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
}

static void close_member(hr_backend *backend) {
    free(backend);
}

int disk_open(const char *name, const hr_backend_request *request, hr_backend **backend) {
    static const hr_backend_operations operations = {
        .start = start, .copy = copy, .close = close_member};
    (void)request;
    const char *slash = strrchr(name, '@') ? strrchr(name, '@') : name + strlen("mem:/");
    uint32_t number = (uint32_t)strtoul(slash + 1, NULL, 10);
    /* Like a careless back end, it quotes the whole name, and the last parameter by itself. */
    if (atomic_load(&disks[number].unplugged))
        return hr_set_error(-ENXIO, "cannot reach '%s' with '%s'", name,
                            strchr(name, '=') ? strrchr(name, '=') + 1 : "no key");
    member *made_member = calloc(1, sizeof *made_member);
    assert_non_null(made_member);
    made_member->number = number;
    made_member->backend.operations = &operations;
    made_member->backend.bytes = hr_bytes_of(disks[number].blocks);
    made_member->backend.path = HR_PATH_SIMULATED;
    made_member->backend.descriptor = -1;
    hr_explain(&made_member->backend, "in memory, as %s", name);
    *backend = &made_member->backend;
    return 0;
}

void disks_record(disk_history *history) {
    if (history) {
        disks_save(&history->start);
        if (!history->events)
            history->events = calloc(MAX_EVENTS, sizeof *history->events);
        assert_non_null(history->events);
        history->count = 0;
    }
    pthread_mutex_lock(&lock);
    recording = history;
    pthread_mutex_unlock(&lock);
}

size_t disks_recorded(void) {
    pthread_mutex_lock(&lock);
    size_t count = recording->count;
    pthread_mutex_unlock(&lock);
    return count;
}

size_t disks_flush_moment(const disk_history *history, size_t index) {
    for (size_t i = 0; i <= history->count; ++i)
        if ((i == history->count || !history->events[i].data) && !index--)
            return i;
    return SIZE_MAX;
}

size_t disks_count_flushes(const disk_history *history) {
    size_t count = 1;
    for (size_t i = 0; i < history->count; ++i)
        count += !history->events[i].data;
    return count;
}

/* Each sector is old or new, and now and then the one under the head is neither. */
static const uint8_t *torn(const uint8_t *old, const uint8_t *wanted, uint64_t dice) {
    uint8_t *block = new_block(old);
    for (size_t sector = 0; sector < SECTORS; ++sector)
        if (dice >> sector & 1)
            memcpy(block + sector * SECTOR, wanted + sector * SECTOR, SECTOR);
    if ((dice >> SECTORS) % 4 == 0)
        memset(block + (dice >> 2 * SECTORS) % SECTORS * SECTOR, RUBBISH, SECTOR);
    return block;
}

void disks_cut_power(const disk_history *history, size_t moment, uint64_t seed) {
    enum {
        KEEP,
        DROP,
        TEAR,
        MIXED,
        FATES = MIXED + 2 /* Mixed fates are the most telling, so they come twice as often. */
    };
    size_t flushed[DISKS] = {0};
    for (size_t i = 0; i < moment; ++i)
        if (!history->events[i].data)
            flushed[history->events[i].disk] = i;
    disks_restore(&history->start, ~0U);
    seed = pattern_word(seed);
    for (size_t i = 0; i < moment; ++i) {
        const struct disk_event *event = &history->events[i];
        uint64_t dice = pattern_word(seed + DISKS + i);
        uint64_t fate = i < flushed[event->disk] ? KEEP : pattern_word(seed + event->disk) % FATES;
        fate = fate < MIXED ? fate : (dice >> 32) % MIXED;
        if (event->data && fate != DROP)
            now.blocks[event->disk][event->block] =
                fate == KEEP ? event->data
                             : torn(disk_block(event->disk, event->block), event->data, dice);
    }
}

void disks_crash(const disk_history *history, size_t moment, uint64_t seed) {
    disks_cut_power(history, moment, seed);
    disks_release_leases();
}
