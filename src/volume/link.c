#include "volume/link.h"

#include <stdarg.h>
#include <stdio.h>

#include "volume/drives.h"
#include "volume/names.h"

enum {
    MOST_STRIKES = 3 /* One bad sector costs two: the direct read, and the careful one. */
};

hr_link *hr_link_new(hr_drives *pool, const char *name) {
    hr_link *link = calloc(1, sizeof *link);
    if (link) {
        link->name = strdup(name);
        link->shown = hr_name_shown(name);
    }
    if (!link || !link->name || !link->shown) {
        hr_link_free(link);
        hr_no_memory();
        return NULL;
    }
    link->next = pool->all_links;
    pool->all_links = link;
    return link;
}

int hr_link_reject(hr_drives *pool, hr_link *link, hr_member_state state, int status,
                   const char *format, ...) {
    char text[HR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    hr_name_hide(link->name, link->shown, text);
    hr_copy_text(link->reason, sizeof link->reason, text);
    link->state = state;
    hr_link_fail(pool, link, status);
    if (!atomic_load_explicit(&link->in_flight, memory_order_acquire))
        hr_link_close(link);
    return hr_set_error(status, "member '%s': %s", link->shown, link->reason);
}

int hr_link_open(hr_drives *pool, hr_link *link) {
    if (strcmp(link->name, HR_NO_NAME) == 0)
        return hr_link_reject(pool, link, HR_MEMBER_MISSING, -ENOENT,
                              "the pool file does not say where it is");
    char *name = hr_name_to_open(pool->path, link->name);
    if (!name)
        return hr_link_reject(pool, link, HR_MEMBER_MISSING, -ENOMEM, "%s", hr_last_error());
    hr_backend_request request = {.flags = pool->flags & ~(unsigned)HR_POOL_FORCE,
                                  .write_unit = HR_BLOCK_BYTES,
                                  .system = pool->system};
    int status = hr_name_check(name);
    if (!status)
        status = pool->open_member(name, &request, &link->backend);
    link->is_file = hr_name_is_file(name);
    free(name);
    if (!status)
        return 0;
    link->backend = NULL;
    return hr_link_reject(pool, link, HR_MEMBER_MISSING, status, "%s", hr_last_error());
}

void hr_link_fail(hr_drives *pool, hr_link *link, int status) {
    /* The mask first: whoever is refused by the link must then find the member out. */
    atomic_fetch_or_explicit(&pool->out, link->bit, memory_order_seq_cst);
    int none = 0;
    atomic_compare_exchange_strong_explicit(&link->failure, &none, status, memory_order_seq_cst,
                                            memory_order_seq_cst);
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
    if (status) {
        hr_count(&link->read_errors, 1);
        atomic_store_explicit(&link->read_error, status, memory_order_relaxed);
        if (atomic_fetch_add_explicit(&link->strikes, 1, memory_order_relaxed) + 1 >=
                MOST_STRIKES ||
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
    else if (failure)
        snprintf(text, size, "a write to it failed: %s", strerror(-failure));
    else if (error && (atomic_load_explicit(&link->strikes, memory_order_relaxed) ||
                       hr_shunned(pool) & link->bit))
        snprintf(text, size, "reads from it fail: %s", strerror(-error));
    else
        *text = '\0';
}

void hr_link_close(hr_link *link) {
    if (link->backend)
        link->backend->operations->close(link->backend);
    link->backend = NULL;
}

void hr_link_free(hr_link *link) {
    if (!link)
        return;
    hr_link_close(link);
    free(link->overlay);
    free(link->overlay_data);
    free(link->name);
    free(link->shown);
    free(link);
}
