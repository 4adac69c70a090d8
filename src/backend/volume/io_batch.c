#include "backend/volume/io_batch.h"

#include <sched.h>

#include "backend/volume/quorum.h"

enum {
    WAITING = 2, /* in place of a status */
    RUNNING = 1,
    MAX_CALL_BLOCKS = 256,
    /* Calls in flight to one member. Hung members must leave room in the executors for the rest. */
    WINDOW = 24,
    FIRST_ROOM = 64,
    HASTY_WAIT = 400 * HR_MILLISECOND,
    FLUSH_FACTOR = 2,
    STRAGGLER_SHARE = 4, /* of the time for which a renewal counts, that it waits for the last */
    FENCED = -ENOLCK,    /* the status of a write that a lost lease has stopped */
    /* A longer pause means that this thread was not running, which is not the member's fault. */
    LONGEST_STEP = 50 * HR_MILLISECOND
};

static const hr_backoff backoff = {
    .spin = 100ULL * HR_MICROSECOND, .divisor = 8, .max_sleep = HR_MILLISECOND};

typedef struct hr_parked {
    hr_executor *executor;
    struct hr_parked *next;
} hr_parked;

/* An I/O batch's calls to one link. */
typedef struct line {
    hr_link *link;
    hr_call *waiting;
    uint32_t started;
    uint32_t ended;
    uint32_t answers; /* the link's, when last looked at */
    uint64_t silence;
    bool over;
} line;

int hr_io_channel_open(hr_drives *pool, hr_io_channel *channel) {
    *channel = (hr_io_channel){.pool = pool};
    return hr_executor_create(pool->system, &channel->executor);
}

void hr_io_channel_close(hr_io_channel *channel) {
    hr_io_batch_release(channel->frame);
    hr_io_batch_release(channel->side);
    if (!channel->executor || !hr_executor_busy(channel->executor)) {
        hr_executor_destroy(channel->executor);
        return;
    }
    hr_parked *parked = malloc(sizeof *parked);
    if (!parked)
        return;
    pthread_mutex_lock(&channel->pool->lock);
    *parked = (hr_parked){channel->executor, channel->pool->parked};
    channel->pool->parked = parked;
    pthread_mutex_unlock(&channel->pool->lock);
}

bool hr_io_channel_reap_parked(hr_drives *pool) {
    pthread_mutex_lock(&pool->lock);
    for (hr_parked **at = &pool->parked; *at;) {
        hr_parked *parked = *at;
        hr_executor_poll(parked->executor);
        if (hr_executor_busy(parked->executor)) {
            at = &parked->next;
            continue;
        }
        *at = parked->next;
        hr_executor_destroy(parked->executor);
        free(parked);
    }
    bool none = !pool->parked;
    pthread_mutex_unlock(&pool->lock);
    return none;
}

void hr_io_batch_release(hr_io_batch *batch) {
    /* Each user's release pairs with the last one's acquire, and with hr_io_batch_renew()'s. */
    if (!batch || atomic_fetch_sub_explicit(&batch->users, 1, memory_order_acq_rel) != 1)
        return;
    free(batch->memory);
    free(batch->calls);
    free(batch);
}

static bool has_given_up(const hr_io_batch *batch) {
    for (uint32_t i = 0; i < batch->count; ++i)
        if (hr_call_status(&batch->calls[i]) == -ETIMEDOUT)
            return true;
    return false;
}

int hr_io_batch_renew(hr_drives *pool, hr_io_batch **batch, size_t bytes) {
    hr_io_batch *old = *batch;
    if (old && old->bytes >= bytes && !has_given_up(old)) {
        /* A call that has reported may be a few instructions from letting go. */
        while (atomic_load_explicit(&old->users, memory_order_acquire) != 1)
            sched_yield();
        old->count = 0;
        old->overflowed = false;
        return 0;
    }
    hr_io_batch_release(old);
    hr_io_batch *made = *batch = calloc(1, sizeof *made);
    if (!made)
        return hr_no_memory();
    made->pool = pool;
    atomic_init(&made->users, 1);
    size_t rounded = hr_bytes_of(hr_blocks_for(MAX(bytes, 1)));
    made->memory = aligned_alloc(HR_BLOCK_BYTES, rounded);
    made->bytes = made->memory ? rounded : 0;
    return made->memory ? 0 : hr_no_memory();
}

static void append(hr_io_batch *batch, hr_io_kind kind, hr_link *link, uint64_t block,
                   uint32_t count, uint8_t *buffer) {
    hr_call *last = batch->count ? &batch->calls[batch->count - 1] : NULL;
    uint32_t bytes = (uint32_t)hr_bytes_of(count);
    if (last && bytes && last->link == link && last->io.kind == kind &&
        last->io.offset + last->io.bytes == hr_bytes_of(block) &&
        (uint8_t *)last->io.buffer + last->io.bytes == buffer &&
        last->io.bytes + bytes <= hr_bytes_of(MAX_CALL_BLOCKS)) {
        last->io.bytes += bytes;
        return;
    }
    if (batch->count == batch->room || !batch->calls) {
        uint32_t room = MAX(2 * batch->room, FIRST_ROOM);
        hr_call *calls = realloc(batch->calls, room * sizeof *calls);
        if (!calls) {
            batch->overflowed = true;
            return;
        }
        batch->calls = calls;
        batch->room = room;
    }
    batch->calls[batch->count++] = (hr_call){
        .io = {.kind = kind, .bytes = bytes, .offset = hr_bytes_of(block), .buffer = buffer},
        .link = link,
        .batch = batch,
        .status = WAITING};
}

void hr_io_batch_add(hr_io_batch *batch, hr_io_kind kind, hr_link *link, uint64_t block,
                     uint64_t count, void *buffer) {
    const hr_drives *pool = batch->pool;
    for (uint64_t done = 0; done < count; done += MAX_CALL_BLOCKS) {
        uint32_t part = (uint32_t)MIN(count - done, MAX_CALL_BLOCKS);
        uint8_t *from = (uint8_t *)buffer + hr_bytes_of(done);
        append(batch, kind, link, block + done, part, from);
        /* The labels at the member's end may lie beyond its heir's. */
        if (kind == HR_IO_WRITE && block >= pool->first_piece_block &&
            hr_is_before_journals(link, block) && link == pool->heir_of &&
            block + count <= hr_link_blocks(pool->heir))
            append(batch, kind, pool->heir, block + done, part, from);
    }
}

static void end_call(hr_io *io, int status) {
    hr_call *call = (hr_call *)io;
    hr_link *link = call->link;
    hr_io_batch *batch = call->batch;
    int running = RUNNING;
    if (call->is_change)
        hr_link_finish_change(link, status);
    atomic_store_explicit(&link->stuck, false, memory_order_relaxed);
    atomic_fetch_add_explicit(&link->answers, 1, memory_order_relaxed);
    /* The releases pair with hr_call_status(), advance() and the pool's closing. */
    if (!atomic_compare_exchange_strong_explicit(&call->status, &running, status,
                                                 memory_order_acq_rel, memory_order_acquire))
        atomic_fetch_sub_explicit(&link->late, 1, memory_order_release);
    atomic_fetch_sub_explicit(&link->in_flight, 1, memory_order_release);
    atomic_fetch_add_explicit(&batch->ended[call->line], 1, memory_order_release);
    hr_io_batch_release(batch);
}

/* Returns the number of lines. */
static uint32_t form_lines(hr_io_batch *batch, line *lines) {
    uint32_t count = 0;
    for (uint32_t i = batch->count; i--;) {
        hr_call *call = &batch->calls[i];
        uint32_t at = 0;
        while (at < count && lines[at].link != call->link)
            ++at;
        if (at == count) {
            lines[count++] = (line){.link = call->link};
            atomic_store_explicit(&batch->ended[at], 0, memory_order_relaxed);
        }
        call->line = at;
        call->next = lines[at].waiting;
        lines[at].waiting = call;
    }
    return count;
}

static void give_up(hr_io_batch *batch, line *queue, hr_patience patience) {
    hr_link *link = queue->link;
    for (uint32_t i = 0; i < batch->count; ++i) {
        hr_call *call = &batch->calls[i];
        if (call->link != link)
            continue;
        int state = hr_call_status(call);
        if (state == WAITING)
            atomic_store_explicit(&call->status, -ETIMEDOUT, memory_order_relaxed);
        if (state != RUNNING)
            continue;
        atomic_fetch_add_explicit(&link->late, 1, memory_order_relaxed);
        if (!atomic_compare_exchange_strong_explicit(&call->status, &state, -ETIMEDOUT,
                                                     memory_order_acq_rel, memory_order_acquire))
            atomic_fetch_sub_explicit(&link->late, 1, memory_order_relaxed);
    }
    if (patience == HR_PATIENT)
        atomic_store_explicit(&link->stuck, true, memory_order_relaxed);
    queue->over = true;
}

/* Why nothing should be sent to the link, or 0. */
static int refusal(const hr_link *link) {
    int failure = atomic_load_explicit(&link->failure, memory_order_seq_cst);
    if (!failure && atomic_load_explicit(&link->stuck, memory_order_relaxed) &&
        atomic_load_explicit(&link->late, memory_order_relaxed))
        return -ETIMEDOUT;
    return failure;
}

/* Starts what there is room for, and returns whether the line has moved. */
static bool advance(hr_io_channel *channel, hr_io_batch *batch, line *queue, uint32_t index,
                    hr_patience patience) {
    hr_link *link = queue->link;
    bool moved = false;
    for (hr_call *call; (call = queue->waiting); moved = true) {
        int refused = refusal(link);
        if (!refused && patience != HR_QUORATE &&
            atomic_load_explicit(&link->in_flight, memory_order_relaxed) >= WINDOW)
            break;
        if (!refused && call->io.kind == HR_IO_WRITE &&
            hr_fence_stops(&link->fence, call->io.offset)) {
            /* The lease's keeper soon either opens the fence again or freezes the pool. */
            queue->silence = 0;
            if (!atomic_load_explicit(&channel->pool->frozen, memory_order_relaxed))
                break;
            refused = FENCED;
        }
        queue->waiting = call->next;
        atomic_store_explicit(&call->status, refused ? refused : RUNNING, memory_order_relaxed);
        if (refused)
            continue;
        ++queue->started;
        atomic_fetch_add_explicit(&batch->users, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&link->in_flight, 1, memory_order_relaxed);
        call->is_change = call->io.kind != HR_IO_READ && patience != HR_QUORATE;
        if (call->is_change)
            atomic_fetch_add_explicit(&link->changing, 1, memory_order_relaxed);
        call->io.done = end_call;
        link->backend->operations->start(link->backend, &call->io, channel->executor);
    }
    uint32_t ended = atomic_load_explicit(&batch->ended[index], memory_order_acquire);
    uint32_t answers = atomic_load_explicit(&link->answers, memory_order_relaxed);
    /* A line that only waits for room moves as long as the member answers others. */
    moved |= ended != queue->ended || (ended == queue->started && answers != queue->answers);
    queue->ended = ended;
    queue->answers = answers;
    queue->over = !queue->waiting && ended == queue->started;
    return moved;
}

static uint64_t longest_silence(const hr_io_batch *batch, const hr_link *link, hr_patience patience,
                                uint64_t answered) {
    uint64_t timeout = (uint64_t)batch->pool->options.timeout_ms * HR_MILLISECOND;
    uint64_t transit_ms =
        atomic_load_explicit(&batch->pool->limit.transit_ms, memory_order_relaxed);
    if (patience == HR_QUORATE && hr_quorum_holds(batch->pool, answered))
        return MIN(timeout,
                   transit_ms ? transit_ms * HR_MILLISECOND / STRAGGLER_SHARE : HASTY_WAIT);
    if (patience == HR_HASTY || refusal(link))
        return MIN(timeout, HASTY_WAIT);
    return batch->calls->io.kind == HR_IO_FLUSH ? FLUSH_FACTOR * timeout : timeout;
}

/* A lack of memory is the host's fault, so it fails the I/O batch and not the member. */
static int judge(hr_io_batch *batch) {
    bool lacked_memory = false;
    int lost = 0;
    for (uint32_t i = 0; i < batch->count; ++i) {
        hr_call *call = &batch->calls[i];
        int status = hr_call_status(call);
        if (status == -ENOMEM)
            lacked_memory = true;
        else if (status == FENCED &&
                 atomic_load_explicit(&batch->pool->frozen, memory_order_relaxed))
            lost = hr_drives_check_frozen(batch->pool);
        else if (call->io.kind == HR_IO_READ)
            hr_link_finish_read(batch->pool, call->link, &call->io, status);
        else if (status)
            hr_link_fail(batch->pool, call->link, status);
    }
    return lacked_memory ? hr_no_memory() : lost;
}

int hr_io_batch_run(hr_io_channel *channel, hr_io_batch *batch, hr_patience patience) {
    if (batch->overflowed)
        return hr_no_memory();
    line lines[sizeof batch->ended / sizeof *batch->ended];
    uint32_t count = form_lines(batch, lines);
    uint64_t before = hr_now();
    uint64_t last_move = before;
    uint64_t answered = 0;
    for (uint32_t unfinished = count; unfinished;) {
        hr_executor_poll(channel->executor);
        uint64_t now = hr_now();
        for (uint32_t i = 0; i < count; ++i) {
            line *queue = &lines[i];
            if (queue->over)
                continue;
            queue->silence += MIN(now - before, LONGEST_STEP);
            if (advance(channel, batch, queue, i, patience)) {
                queue->silence = 0;
                last_move = now;
            } else if (queue->silence > longest_silence(batch, queue->link, patience, answered)) {
                give_up(batch, queue, patience);
            }
            unfinished -= queue->over;
            if (patience == HR_QUORATE && queue->over && !hr_io_batch_status(batch, queue->link))
                answered |= queue->link->bit;
        }
        before = now;
        hr_back_off(&backoff, now - last_move);
    }
    return patience == HR_QUORATE ? 0 : judge(batch);
}

int hr_io_batch_status(const hr_io_batch *batch, const hr_link *link) {
    for (uint32_t i = 0; i < batch->count; ++i)
        if (batch->calls[i].link == link && hr_call_status(&batch->calls[i]))
            return hr_call_status(&batch->calls[i]);
    return 0;
}

void hr_io_batch_add_flush(hr_io_batch *batch, hr_link *link) {
    append(batch, HR_IO_FLUSH, link, 0, 0, NULL);
}

int hr_flush_members(hr_io_channel *channel, hr_link *extra) {
    hr_drives *pool = channel->pool;
    int status = hr_io_batch_renew(pool, &channel->side, 0);
    if (status)
        return status;
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot)
        hr_io_batch_add_flush(channel->side, hr_link_at(pool, slot));
    if (extra)
        hr_io_batch_add_flush(channel->side, extra);
    return hr_io_batch_run(channel, channel->side, HR_PATIENT);
}
