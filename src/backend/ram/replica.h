/* A replica: all of a store that is in the page cache, once more, in the process's own memory.
 * Nobody can cut that short, so rows come from it by memcpy(). Only narrow rows gain enough for the
 * memory: copier.h spends several times as long on asking for one as on its bytes.
 *
 * It is never updated. Whatever changes the file makes it stale, and then it takes twice as many
 * rows to earn the next. Lines in the row tier are newer, and are looked up first. */
#ifndef HEADRACE_BACKEND_RAM_REPLICA_H
#define HEADRACE_BACKEND_RAM_REPLICA_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "backend/ram/ram.h"

enum {
    HR_NARROW_ROW = 256
};

typedef struct hr_replica {
    pthread_rwlock_t lock; /* Readers hold it, so that `bytes` stays mapped. */
    _Atomic(char *) bytes;
    struct stat file;       /* as it was before the copying */
    _Atomic uint64_t taken; /* from the allowance */
    atomic_uint state;
    atomic_uint attempts;
    _Atomic uint64_t narrow_rows; /* that have come from the mapping since the last attempt */
} hr_replica;

void hr_replica_init(hr_replica *replica);
void hr_replica_free(hr_ram *ram);

/* Frees a replica that is stale, and returns whether to call hr_replica_make(). The two never run
 * together. Making one takes long, and ends early once the mapping is stopping. */
bool hr_replica_review(hr_ram *ram);
void hr_replica_make(hr_ram *ram);

/* Call it when a write to the file has ended, before any reader can know that. */
void hr_replica_outdate(hr_replica *replica);

/* Makes it stale and frees it, if there is one. */
void hr_replica_drop(hr_ram *ram);

bool hr_replica_is_current(const hr_replica *replica);
bool hr_replica_is_coming(const hr_replica *replica);

/* Where the store's bytes are now, or NULL. It is good only for prefetching. */
const char *hr_replica_address(const hr_replica *replica);

/* Returns the store's bytes, or NULL, and never waits. They count for rows that the row tier has
 * already been found not to have, and stay until hr_replica_leave(). Make no system call before
 * that: the watchdog waits for it. */
const char *hr_replica_enter(hr_replica *replica);
void hr_replica_leave(hr_replica *replica);

#endif
