#include "apps/common/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORD_BYTES = sizeof(uint64_t)
};

int spool_append(spool *list, uint64_t word) {
    if (!list->tail && !(list->tail = allocate(SPOOL_BUFFER_WORDS, WORD_BYTES, "a buffer")))
        return -ENOMEM;
    list->tail[list->count++ % SPOOL_BUFFER_WORDS] = word;
    if (list->count % SPOOL_BUFFER_WORDS)
        return 0;
    int status = list->file.folder ? 0 : temporary_open(&list->file, list->folder);
    if (status)
        return status;
    return temporary_write(&list->file, (list->count - SPOOL_BUFFER_WORDS) * WORD_BYTES, list->tail,
                           (size_t)SPOOL_BUFFER_WORDS * WORD_BYTES);
}

int spool_read(const spool *list, uint64_t first, size_t count, uint64_t *words) {
    uint64_t filed = list->count - list->count % SPOOL_BUFFER_WORDS;
    size_t from_file = first < filed ? filed - first : 0;
    if (from_file >= count)
        from_file = count;
    else
        memcpy(words + from_file, list->tail + (first + from_file - filed),
               (count - from_file) * WORD_BYTES);
    return temporary_read(&list->file, first * WORD_BYTES, words, from_file * WORD_BYTES);
}

void spool_free(spool *list) {
    temporary_close(&list->file);
    free(list->tail);
    *list = (spool){0};
}
