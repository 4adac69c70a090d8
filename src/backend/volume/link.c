#include "backend/volume/link.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

#include "backend/volume/drives.h"
#include "backend/volume/names.h"
#include "backend/volume/pool_file.h"

enum {
    MAX_STRIKES = 3 /* One bad sector costs two: the direct read, and the careful one. */
};

void hr_link_place_journals(hr_link *link, const hr_label *label, uint64_t end) {
    if (hr_journal_count(label) == 1)
        return;
    atomic_store_explicit(&link->journal_span, hr_journal_span(label), memory_order_relaxed);
    atomic_store_explicit(&link->journals_end, end, memory_order_relaxed);
    /* Pairs with the acquire in is_for_a_lease(). */
    atomic_store_explicit(&link->journals_start, end - hr_later_journal_blocks(label),
                          memory_order_release);
}

uint64_t hr_lease_block(const hr_link *link, uint32_t journal) {
    return journal ? hr_link_journals_end(link) -
                         journal * atomic_load_explicit(&link->journal_span, memory_order_relaxed)
                   : HR_FIRST_LEASE_BLOCK;
}

uint64_t hr_mark_block(const hr_label *label, const hr_link *link, uint32_t journal,
                       uint64_t slot) {
    uint64_t first =
        journal ? hr_lease_block(link, journal) + HR_LEASE_BLOCKS : hr_table_block(label, 2);
    return first + slot * hr_slot_blocks(label, journal);
}

/* Bids, claims and releases pass a closed fence. Flags do not. */
static bool is_for_a_lease(const hr_fence *fence, uint64_t offset) {
    const hr_link *link = (const hr_link *)fence;
    uint64_t block = offset / HR_BLOCK_BYTES;
    uint64_t start = atomic_load_explicit(&link->journals_start, memory_order_acquire);
    if (!start || block < start || block >= hr_link_journals_end(link))
        return block - HR_FIRST_LEASE_BLOCK < HR_FLAG_BLOCK;
    return (block - start) % atomic_load_explicit(&link->journal_span, memory_order_relaxed) <
           HR_FLAG_BLOCK;
}

hr_link *hr_link_new(hr_drives *pool, const char *name) {
    hr_link *link = calloc(1, sizeof *link);
    if (link) {
        link->name = strdup(name);
        link->full = hr_name_to_open(pool->path, name);
        link->shown = hr_name_shown(name);
    }
    if (!link || !link->name || !link->full || !link->shown) {
        hr_link_free(link);
        hr_no_memory();
        return NULL;
    }
    link->fence = (hr_fence){&pool->limit, is_for_a_lease};
    link->next = pool->all_links;
    pool->all_links = link;
    return link;
}

/* Appends what the member's back end has to say about its trouble. */
static void add_diagnosis(const hr_link *link, char *text, size_t size) {
    if (!link->backend)
        return;
    char diagnosis[HR_MESSAGE_BYTES / 2];
    hr_diagnose_layer(link->backend, diagnosis, sizeof diagnosis);
    hr_name_hide(link->full, link->shown, diagnosis);
    size_t used = strlen(text);
    if (*diagnosis)
        snprintf(text + used, size - used, "%s%s", used ? ": " : "", diagnosis);
}

int hr_link_reject(hr_drives *pool, hr_link *link, hr_member_state state, int status,
                   const char *format, ...) {
    char text[HR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    hr_name_hide(link->full, link->shown, text);
    add_diagnosis(link, text, sizeof text);
    if (pool->is_running && link->bit) {
        hr_link_fail(pool, link, status);
        return hr_set_error(status, "member '%s': %s", link->shown, text);
    }
    hr_copy_text(link->reason, sizeof link->reason, text);
    link->state = state;
    hr_link_fail(pool, link, status);
    if (!atomic_load_explicit(&link->in_flight, memory_order_acquire))
        hr_link_close(link);
    return hr_set_error(status, "member '%s': %s", link->shown, link->reason);
}

/* Where there is no direct I/O, the file system must keep hosts' caches coherent. */
static int open_uncached(hr_drives *pool, hr_link *link) {
    hr_link *twin = hr_link_new(pool, link->name);
    if (!twin)
        return -ENOMEM;
    hr_backend_request request = {.flags = HR_READ | HR_DIRECT, .system = pool->system};
    int status = pool->open_member(twin->full, &request, &twin->backend);
    if (status)
        twin->backend = NULL;
    else
        link->uncached = twin;
    return status == -ENOMEM || status == -EMFILE ? status : 0;
}

void hr_link_drop_cache(const hr_link *link) {
    if (link->uncached && link->backend)
        posix_fadvise(hr_innermost_layer(link->backend)->descriptor, 0, 0, POSIX_FADV_DONTNEED);
}

static void close_backend(hr_link *link) {
    if (link->backend)
        link->backend->operations->close(link->backend);
    link->backend = NULL;
}

/* What this host has cached may be older than what another has flushed. */
static void read_past_cache(const hr_drives *pool, hr_link *link) {
    hr_link_drop_cache(link);
    if (pool->flags & HR_BUFFERED)
        return;
    close_backend(link);
    link->backend = link->uncached->backend;
    link->uncached->backend = NULL;
    link->uncached = NULL;
}

int hr_link_open(hr_drives *pool, hr_link *link, bool shares) {
    if (strcmp(link->name, HR_NO_NAME) == 0)
        return hr_link_reject(pool, link, HR_MEMBER_MISSING, -ENOENT,
                              "the pool file does not say where it is");
    hr_backend_request request = {.flags = pool->flags & ~(unsigned)HR_POOL_FORCE,
                                  .write_unit = HR_BLOCK_BYTES,
                                  .system = pool->system,
                                  .fence = pool->writable ? &link->fence : NULL,
                                  .sharer_id = shares ? pool->session : 0};
    int status = hr_name_check(link->full);
    if (!status)
        status = pool->open_member(link->full, &request, &link->backend);
    if (status) {
        link->backend = NULL;
    } else {
        const hr_backend *innermost = hr_innermost_layer(link->backend);
        link->is_local = innermost->mappable;
        if (!link->is_local && innermost->descriptor >= 0)
            status = open_uncached(pool, link);
        if (link->uncached && !pool->writable && innermost->path == HR_PATH_BUFFERED)
            read_past_cache(pool, link);
    }
    return status ? hr_link_reject(pool, link, HR_MEMBER_MISSING, status, "%s", hr_last_error())
                  : 0;
}

typedef struct opener {
    hr_drives *pool;
    hr_link *link;
    pthread_t thread;
    bool has_thread;
} opener;

static void *run_opener(void *argument) {
    const opener *self = argument;
    hr_link_open(self->pool, self->link, true);
    return NULL;
}

void hr_link_open_all(hr_drives *pool, hr_link *const *links, uint32_t count) {
    opener openers[HR_MAX_LISTED];
    for (uint32_t i = 0; i < count; ++i) {
        opener *self = &openers[i];
        *self = (opener){.pool = pool, .link = links[i]};
        self->has_thread = hr_name_is_remote(links[i]->full) &&
                           hr_thread_start(&self->thread, "hr-pool-open", run_opener, self) == 0;
    }
    for (uint32_t i = 0; i < count; ++i)
        if (!openers[i].has_thread)
            run_opener(&openers[i]);
    for (uint32_t i = 0; i < count; ++i)
        if (openers[i].has_thread)
            pthread_join(openers[i].thread, NULL); /* Each open has its own deadline. */
}

void hr_link_fail(hr_drives *pool, hr_link *link, int status) {
    /* The mask first: whoever is refused by the link must then find the member out. */
    atomic_fetch_or_explicit(&pool->out, link->bit, memory_order_seq_cst);
    int none = 0;
    atomic_compare_exchange_strong_explicit(&link->failure, &none, status, memory_order_seq_cst,
                                            memory_order_seq_cst);
}

void hr_link_finish_change(hr_link *link, int status) {
    /* These come from the way to the member, which may have got the write all the same. */
    if (status == -ETIMEDOUT || status == -ENOTCONN || status == -ENOLINK || status == -ESTALE ||
        status == -ECANCELED)
        atomic_store_explicit(&link->unanswered_at, hr_now(), memory_order_relaxed);
    /* Pairs with the acquire in hr_link_is_unsettled(), which then finds that time. */
    atomic_fetch_sub_explicit(&link->changing, 1, memory_order_release);
}

bool hr_link_is_unsettled(const hr_link *link, uint64_t time) {
    if (atomic_load_explicit(&link->changing, memory_order_acquire))
        return true;
    uint64_t since = atomic_load_explicit(&link->unanswered_at, memory_order_relaxed);
    return since && hr_now() - since < time;
}

void hr_link_shun(hr_drives *pool, hr_link *link) {
    atomic_store_explicit(&link->shunned_at, hr_now(), memory_order_relaxed);
    atomic_fetch_or_explicit(&pool->shunned, link->bit, memory_order_relaxed);
}

static void lay_over(const hr_link *link, const hr_io *io) {
    uint64_t first = io->offset / HR_BLOCK_BYTES;
    uint32_t low = 0;
    for (uint32_t high = link->overlay_count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (link->overlay[middle].block < first)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < link->overlay_count; ++low) {
        uint64_t skipped = hr_bytes_of(link->overlay[low].block - first);
        if (skipped >= io->bytes)
            break;
        memcpy((char *)io->buffer + skipped, link->overlay[low].data, HR_BLOCK_BYTES);
    }
}

void hr_link_finish_read(hr_drives *pool, hr_link *link, const hr_io *io, int status) {
    if (status == -ENOMEM) /* the host's fault */
        return;
    if (status) {
        hr_counter_add(&link->read_errors, 1);
        atomic_store_explicit(&link->read_error, status, memory_order_relaxed);
        if (atomic_fetch_add_explicit(&link->strikes, 1, memory_order_relaxed) + 1 >= MAX_STRIKES ||
            status == -ETIMEDOUT)
            hr_link_shun(pool, link);
        return;
    }
    if (atomic_load_explicit(&link->strikes, memory_order_relaxed))
        atomic_store_explicit(&link->strikes, 0, memory_order_relaxed);
    if (link->overlay_count)
        lay_over(link, io);
}

void hr_link_explain(const hr_drives *pool, const hr_link *link, char *text, size_t size) {
    int failure = atomic_load_explicit(&link->failure, memory_order_relaxed);
    int error = atomic_load_explicit(&link->read_error, memory_order_relaxed);
    if (*link->reason)
        hr_copy_text(text, size, link->reason);
    else if (failure == HR_HELD_BACK)
        snprintf(text, size, "it is back, and rejoins once the pool has only one writer");
    else if (failure)
        snprintf(text, size, "a write to it failed: %s", strerror(-failure));
    else if (error && (atomic_load_explicit(&link->strikes, memory_order_relaxed) ||
                       hr_shunned(pool) & link->bit))
        snprintf(text, size, "reads from it fail: %s", strerror(-error));
    else
        *text = '\0';
    if (!*link->reason)
        add_diagnosis(link, text, size);
}

void hr_link_close(hr_link *link) {
    close_backend(link);
    if (link->uncached && !atomic_load_explicit(&link->uncached->in_flight, memory_order_acquire))
        close_backend(link->uncached);
}

void hr_link_drop_overlay(hr_link *link) {
    for (struct hr_overlay_part *part; (part = link->overlay_parts); free(part))
        link->overlay_parts = part->next;
    free(link->overlay);
    link->overlay = NULL;
    link->overlay_count = 0;
}

void hr_link_free(hr_link *link) {
    if (!link)
        return;
    close_backend(link);
    hr_link_drop_overlay(link);
    free(link->name);
    free(link->full);
    free(link->shown);
    free(link);
}
