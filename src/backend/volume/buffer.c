#include "backend/volume/buffer.h"

#include <sys/prctl.h>

#include "backend/volume/commit.h"
#include "backend/volume/workers.h"
#include "io/queue.h"

enum {
    LONGEST_STAY = 250 * HR_MILLISECOND, /* of a write that nobody flushes */
    POLL_SLEEP = 5 * HR_MILLISECOND,
    MAX_SLOTS = 1 << 20
};

typedef struct hr_buffer {
    hr_drives *pool;
    hr_workers thread; /* which commits. Its lock guards the rest. */
    hr_dirty_batch batches[2];
    uint32_t copying[2]; /* writes that have slots, and are filling them without the lock */
    uint32_t open;       /* the batch that takes writes */
    uint64_t opened_at;
    hr_io_queue flushes;
    hr_io_queue waiting; /* writes for which the open batch has no room */
} hr_buffer;

static int check_writable(hr_volume *volume, const hr_io *io) {
    int status = hr_volume_failure(volume);
    if (!status)
        status = atomic_load_explicit(&volume->pool->frozen, memory_order_relaxed);
    uint64_t last = (io->offset + io->bytes - 1) / volume->stripe_bytes;
    for (uint64_t stripe = io->offset / volume->stripe_bytes; !status && stripe <= last; ++stripe) {
        hr_spot spot = hr_spot_of(volume, stripe);
        status = hr_is_too_many(&spot, hr_lost_pieces(&spot)) ? -EIO : 0;
    }
    return status;
}

/* With the lock held, which it lets go of meanwhile. Reads see none of the blocks until then. */
static void write_blocks(hr_buffer *buffer, hr_volume *volume, uint64_t first, uint32_t count,
                         const void *from) {
    uint32_t index = buffer->open;
    hr_dirty_batch *batch = &buffer->batches[index];
    uint32_t slot = batch->used;
    batch->used += count;
    ++buffer->copying[index];
    pthread_mutex_unlock(&buffer->thread.lock);
    memcpy(hr_dirty_slot(batch, slot), from, hr_bytes_of(count));
    pthread_mutex_lock(&buffer->thread.lock);
    for (uint32_t i = 0; i < count; ++i)
        hr_dirty_set_block(batch, volume, first + i, slot + i);
    if (!--buffer->copying[index] && index != buffer->open)
        pthread_cond_signal(&buffer->thread.wake);
}

void hr_buffer_write(hr_volume *volume, hr_io *io) {
    hr_buffer *buffer = volume->pool->buffer;
    int status = check_writable(volume, io);
    if (status) {
        io->done(io, status);
        return;
    }
    const char *from = io->buffer;
    uint32_t head = (uint32_t)MIN(-io->offset % HR_BLOCK_BYTES, io->bytes);
    uint32_t tail = (io->bytes - head) % HR_BLOCK_BYTES;
    uint32_t whole = (io->bytes - head) / HR_BLOCK_BYTES;

    pthread_mutex_lock(&buffer->thread.lock);
    hr_dirty_batch *batch = &buffer->batches[buffer->open];
    uint32_t half = batch->capacity / 2;
    uint32_t after = batch->used + whole + !!head + !!tail;
    bool fits = after <= batch->capacity;
    if (!batch->used)
        buffer->opened_at = hr_now();
    if (!batch->used || !fits || (batch->used < half && after >= half))
        pthread_cond_signal(&buffer->thread.wake);
    if (!fits) {
        io->owner = volume;
        hr_io_queue_push(&buffer->waiting, io);
    }
    if (fits && head)
        hr_dirty_write_bytes(batch, volume, io->offset, head, from);
    if (fits && tail)
        hr_dirty_write_bytes(batch, volume, io->offset + io->bytes - tail, tail,
                             from + io->bytes - tail);
    if (fits && whole)
        write_blocks(buffer, volume, (io->offset + head) / HR_BLOCK_BYTES, whole, from + head);
    pthread_mutex_unlock(&buffer->thread.lock);
    if (fits)
        io->done(io, 0);
}

static bool has_nothing_of(const hr_volume *volume) {
    return !atomic_load_explicit(&volume->buffered, memory_order_acquire);
}

void hr_buffer_flush(hr_volume *volume, hr_io *io) {
    hr_buffer *buffer = volume->pool->buffer;
    if (has_nothing_of(volume)) {
        io->done(io, hr_volume_failure(volume));
        return;
    }
    io->owner = volume;
    pthread_mutex_lock(&buffer->thread.lock);
    hr_io_queue_push(&buffer->flushes, io);
    pthread_cond_signal(&buffer->thread.wake);
    pthread_mutex_unlock(&buffer->thread.lock);
}

/* How much the newest batch that has any of a block has of it. */
static hr_buffered find_block(const hr_buffer *buffer, const hr_volume *volume, uint64_t block,
                              const uint8_t **data) {
    for (uint32_t age = 0; age < 2; ++age) {
        const hr_dirty_batch *batch = &buffer->batches[buffer->open ^ age];
        const hr_dirty_chunk *chunk = hr_dirty_find(batch, volume, block);
        if (!chunk || !(chunk->rows >> block % HR_ROWS & 1))
            continue;
        *data = hr_dirty_slot(batch, chunk->slots[block % HR_ROWS]);
        return chunk->partial_rows >> block % HR_ROWS & 1 ? HR_BUFFERED_PARTLY : HR_BUFFERED_WHOLLY;
    }
    return HR_BUFFERED_NOT;
}

hr_buffered hr_buffer_read(hr_volume *volume, const hr_io *io) {
    if (has_nothing_of(volume))
        return HR_BUFFERED_NOT;
    hr_buffer *buffer = volume->pool->buffer;
    hr_buffered all = HR_BUFFERED_NOT;
    pthread_mutex_lock(&buffer->thread.lock);
    for (uint32_t done = 0; done < io->bytes && all != HR_BUFFERED_PARTLY;) {
        uint64_t offset = io->offset + done;
        uint32_t bytes = (uint32_t)MIN(HR_BLOCK_BYTES - offset % HR_BLOCK_BYTES, io->bytes - done);
        const uint8_t *data = NULL;
        hr_buffered found = find_block(buffer, volume, offset / HR_BLOCK_BYTES, &data);
        all = !done || found == all ? found : HR_BUFFERED_PARTLY;
        if (all == HR_BUFFERED_WHOLLY && data)
            memcpy((char *)io->buffer + done, data + offset % HR_BLOCK_BYTES, bytes);
        done += bytes;
    }
    pthread_mutex_unlock(&buffer->thread.lock);
    return all;
}

void hr_buffer_lay_over(hr_volume *volume, uint64_t first, uint32_t count, uint8_t *blocks) {
    if (has_nothing_of(volume))
        return;
    hr_buffer *buffer = volume->pool->buffer;
    pthread_mutex_lock(&buffer->thread.lock);
    for (uint32_t age = 2; age--;) {
        const hr_dirty_batch *batch = &buffer->batches[buffer->open ^ age];
        for (uint32_t i = 0; i < count; ++i)
            hr_dirty_lay_over(batch, hr_dirty_find(batch, volume, first + i), (first + i) % HR_ROWS,
                              blocks + hr_bytes_of(i));
    }
    pthread_mutex_unlock(&buffer->thread.lock);
}

/* With the lock held, which it lets go of meanwhile. */
static void commit_open_batch(hr_buffer *buffer, hr_committer *committer) {
    uint32_t index = buffer->open;
    hr_dirty_batch *batch = &buffer->batches[index];
    hr_io_queue flushes = buffer->flushes;
    hr_io_queue waiting = buffer->waiting;
    buffer->flushes = buffer->waiting = (hr_io_queue){0};
    buffer->open ^= 1;
    while (buffer->copying[index])
        hr_workers_sleep(&buffer->thread, HR_NO_DEADLINE);
    pthread_mutex_unlock(&buffer->thread.lock);
    for (hr_io *io; (io = hr_io_queue_pop(&waiting));)
        hr_pool_workers_submit(io->owner, io);
    hr_commit(committer, batch);
    pthread_mutex_lock(&buffer->thread.lock);
    hr_dirty_clear(batch);
    pthread_mutex_unlock(&buffer->thread.lock);
    for (hr_io *io; (io = hr_io_queue_pop(&flushes));)
        io->done(io, hr_volume_failure(io->owner));
    pthread_mutex_lock(&buffer->thread.lock);
}

static void *run_committer(void *argument) {
    hr_buffer *buffer = argument;
    hr_committer committer;
    prctl(PR_SET_TIMERSLACK, HR_MICROSECOND);
    hr_committer_open(buffer->pool, &committer);
    hr_executor *executor = committer.channel.executor;
    pthread_mutex_lock(&buffer->thread.lock);
    while (!buffer->thread.stopping) {
        const hr_dirty_batch *batch = &buffer->batches[buffer->open];
        uint64_t due = buffer->opened_at + LONGEST_STAY;
        if (buffer->flushes.first || buffer->waiting.first || batch->used >= batch->capacity / 2 ||
            (batch->used && hr_now() >= due)) {
            commit_open_batch(buffer, &committer);
        } else if (executor && hr_executor_busy(executor)) {
            hr_executor_poll(executor); /* for operations that were given up on */
            hr_workers_sleep(&buffer->thread, hr_now() + POLL_SLEEP);
        } else {
            hr_workers_sleep(&buffer->thread, batch->used ? due : HR_NO_DEADLINE);
        }
    }
    pthread_mutex_unlock(&buffer->thread.lock);
    hr_committer_close(&committer);
    return NULL;
}

int hr_buffer_start(hr_drives *pool) {
    hr_buffer *buffer = pool->buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return hr_no_memory();
    buffer->pool = pool;
    hr_workers_init(&buffer->thread);
    uint32_t slots = (uint32_t)MIN(pool->options.write_buffer_bytes / hr_bytes_of(2), MAX_SLOTS);
    int status = hr_dirty_init(&buffer->batches[0], slots);
    if (!status && !(status = hr_dirty_init(&buffer->batches[1], slots)))
        status = hr_workers_start(&buffer->thread, "hr-commit", run_committer, buffer);
    return status;
}

void hr_buffer_stop(hr_drives *pool) {
    hr_buffer *buffer = pool->buffer;
    if (!buffer)
        return;
    hr_workers_stop(&buffer->thread, HR_NO_DEADLINE);
    hr_dirty_destroy(&buffer->batches[0]);
    hr_dirty_destroy(&buffer->batches[1]);
    hr_workers_destroy(&buffer->thread);
    free(buffer);
    pool->buffer = NULL;
}
