/* A store of each kind, for tests that must hold on all of them. Failures fail the test. */
#ifndef TESTS_SUPPORT_STORES_H
#define TESTS_SUPPORT_STORES_H

#include <limits.h>

#include "backend/server.h"
#include "support/device.h"

typedef enum store_kind {
    STORE_BUFFERED,
    STORE_DIRECT,
    STORE_RESIDENT, /* when it is opened for reading */
    STORE_IN_MEMORY,
    STORE_STRIPED,
    STORE_VOLUME, /* ec:2+1 */
    STORE_NBD,
    STORE_NVME, /* the test controller, which other processes do not share */
    STORE_KINDS
} store_kind;

enum {
    STORE_MEMBERS = 3
};

typedef struct test_store {
    store_kind kind;
    uint64_t bytes;
    char name[PATH_MAX];
    const char *files[STORE_MEMBERS]; /* that hold its bytes */
    uint32_t file_count;
    const char *pool;
    server remote;
    int memory; /* the descriptor of STORE_IN_MEMORY */
} test_store;

extern const char *const store_kind_names[STORE_KINDS];

/* Whether the build and the machine allow that kind. If not, it prints why. */
bool store_kind_is_available(store_kind kind);

/* Makes a store that holds the pattern. There is room for one of each kind at a time. */
void store_make(test_store *self, store_kind kind, uint64_t bytes);
void store_remove(test_store *self);

/* hr_open() with the flags of its kind, behind a simulated drive unless `simulated` is NULL. */
int store_open(const test_store *self, hr_context *context, unsigned flags, uint32_t line_bytes,
               const char *simulated, hr_store **store);

/* Brings the members of a volume up to date. */
void store_rebuild(const test_store *self);

#endif
