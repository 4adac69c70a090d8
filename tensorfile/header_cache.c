#include "tensorfile/header_cache.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tensorfile/files.h"

enum {
    MAX_HEADERS = 512,
    MAX_TEXT_BYTES = 16 << 20,
    MIN_HEADERS = 2 /* an index and a shard, whatever their size */
};

/* Only ever tried, so that a child of fork() which finds it taken does without the cache. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static parsed_header *kept[MAX_HEADERS]; /* the most recently used first */
static size_t kept_count;
static size_t kept_bytes;

void hr_header_cache_release(parsed_header *header) {
    /* Passes every user's reads on to the one that frees it. */
    if (!header || atomic_fetch_sub_explicit(&header->references, 1, memory_order_acq_rel) != 1)
        return;
    hr_tensor_list_free(&header->list);
    free(header->text);
    free(header);
}

/* Puts the header first, over the one at `place`, and gives the caller a reference. */
static void promote(parsed_header *header, size_t place) {
    memmove((void *)(kept + 1), (void *)kept, place * sizeof(parsed_header *));
    kept[0] = header;
    atomic_fetch_add_explicit(&header->references, 1, memory_order_relaxed);
}

static bool matches(const parsed_header *header, const parsed_header *wanted) {
    if (header->bytes != wanted->bytes || header->file_bytes != wanted->file_bytes ||
        header->is_index != wanted->is_index)
        return false;
    return wanted->text ? memcmp(header->text, wanted->text, wanted->bytes) == 0
                        : wanted->version && header->version == wanted->version;
}

parsed_header *hr_header_cache_find(const parsed_header *wanted) {
    if (pthread_mutex_trylock(&lock) != 0)
        return NULL;
    size_t place = 0;
    while (place < kept_count && !matches(kept[place], wanted))
        ++place;
    parsed_header *found = place < kept_count ? kept[place] : NULL;
    if (found) {
        found->version = wanted->version;
        promote(found, place);
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static void keep(parsed_header *header) {
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    kept_bytes += header->bytes;
    while (kept_count == MAX_HEADERS ||
           (kept_count >= MIN_HEADERS && kept_bytes > MAX_TEXT_BYTES)) {
        kept_bytes -= kept[--kept_count]->bytes;
        hr_header_cache_release(kept[kept_count]);
    }
    promote(header, kept_count++);
    pthread_mutex_unlock(&lock);
}

int hr_header_cache_parse(const parsed_header *wanted, parsed_header **header) {
    *header = hr_header_cache_find(wanted);
    parsed_header *made = *header ? NULL : allocate(1, sizeof *made, "a header");
    if (!made) {
        free(wanted->text);
        return *header ? 0 : -ENOMEM;
    }
    *made = *wanted;
    atomic_init(&made->references, 1);
    int status = made->is_index
                     ? hr_safetensors_parse_index(made->text, made->bytes, &made->list)
                     : hr_safetensors_parse(made->text, made->bytes, made->file_bytes, &made->list);
    if (status)
        hr_header_cache_release(made);
    else
        keep(*header = made);
    return status;
}
