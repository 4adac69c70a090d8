/* What every reader of users' files needs, for their names and for its errors. These are inline, so
 * that the static library takes none of their names. */
#ifndef TENSORFILE_FILES_H
#define TENSORFILE_FILES_H

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "headrace/headrace.h"

/* Sets "cannot ACTION NAME: CAUSE" from errno, and returns the negative errno. */
static inline int file_error(const char *action, const char *name) {
    int cause = errno ? errno : EIO;
    return hr_set_error(-cause, "cannot %s %s: %s", action, name, strerror(cause));
}

/* Whether a name ends in `suffix`, in any letter case. */
static inline bool has_suffix(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length >= strlen(suffix) && strcasecmp(name + length - strlen(suffix), suffix) == 0;
}

/* Zeroed memory for `count` items. Sets an error that says what it was for if it returns NULL. */
static inline void *allocate(uint64_t count, size_t item_bytes, const char *purpose) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (!memory)
        hr_set_error(-ENOMEM, "out of memory: %" PRIu64 " bytes are needed for %s",
                     count * item_bytes, purpose);
    return memory;
}

/* Copies `length` bytes into a string of at most `room`, with \xNN for those not printable. */
static inline void text_escape(char *to, size_t room, const char *from, size_t length) {
    size_t used = 0;
    for (size_t i = 0; i < length && used + sizeof "\\xNN" <= room; ++i) {
        unsigned char byte = (unsigned char)from[i];
        bool printable = byte >= ' ' && byte <= '~';
        used += (size_t)snprintf(to + used, room - used, printable ? "%c" : "\\x%02X", byte);
    }
    to[used] = '\0';
}

#endif
