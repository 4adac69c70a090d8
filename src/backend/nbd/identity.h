/* What tells an export from another that appears at its address.
 *
 * The protocol gives an export no id. So, beside what the server says of it, a few ranges of its
 * durable content serve as witnesses: some spread over it, and some from the latest flushes. */
#ifndef HEADRACE_BACKEND_NBD_IDENTITY_H
#define HEADRACE_BACKEND_NBD_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>

enum {
    HR_NBD_WITNESS_BYTES = 4096,
    HR_NBD_SPREAD_WITNESSES = 5,
    HR_NBD_WITNESSES = HR_NBD_SPREAD_WITNESSES + 4
};

typedef struct hr_nbd_traits {
    uint64_t bytes;
    uint64_t description; /* a hash */
    uint32_t min_bytes;   /* A command's offset and length are multiples of this, */
    uint32_t max_bytes;   /* and it is no longer than this. */
    bool read_only;
    bool can_flush;
    bool can_force; /* to make a write durable at once */
} hr_nbd_traits;

typedef struct hr_nbd_witness {
    uint64_t offset;
    uint64_t last_write; /* the number of the last write that was sent to its range */
    uint32_t from, to;   /* the part of `content` that is known */
    uint8_t content[HR_NBD_WITNESS_BYTES];
} hr_nbd_witness;

typedef struct hr_nbd_identity {
    hr_nbd_traits traits;
    uint32_t recruits; /* witnesses that writes have given */
    bool has_recruit;  /* since a write last became durable */
    hr_nbd_witness witnesses[HR_NBD_WITNESSES];
} hr_nbd_identity;

/* The length that whole blocks cover. */
static inline uint64_t hr_nbd_usable_bytes(const hr_nbd_traits *traits) {
    return traits->bytes - traits->bytes % traits->min_bytes;
}

/* Chooses the spread witnesses' ranges, for the caller to read. */
void hr_nbd_identity_spread(hr_nbd_identity *identity);

/* Whether what was opened as `known` can go on with a server that offers `found`. */
bool hr_nbd_traits_agree(const hr_nbd_traits *known, const hr_nbd_traits *found, bool writable);

/* A write's range is unknown from when it is sent until it is durable. Numbers start at 1. */
void hr_nbd_identity_sent(hr_nbd_identity *identity, uint64_t number, uint64_t offset,
                          uint32_t bytes);
void hr_nbd_identity_durable(hr_nbd_identity *identity, uint64_t number, uint64_t offset,
                             uint32_t bytes, const uint8_t *data);

/* Start with a `hash` of 0. */
uint64_t hr_nbd_hash(uint64_t hash, const char *text);

#endif
