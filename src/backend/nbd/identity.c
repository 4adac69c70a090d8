#include "backend/nbd/identity.h"

#include <string.h>
#include <sys/param.h>

void hr_nbd_identity_spread(hr_nbd_identity *identity) {
    uint64_t bytes = hr_nbd_usable_bytes(&identity->traits);
    uint64_t last = bytes ? (bytes - 1) / HR_NBD_WITNESS_BYTES : 0;
    for (uint32_t i = 0; i < HR_NBD_SPREAD_WITNESSES; ++i) {
        hr_nbd_witness *witness = &identity->witnesses[i];
        witness->offset = last * i / (HR_NBD_SPREAD_WITNESSES - 1) * HR_NBD_WITNESS_BYTES;
        witness->to = (uint32_t)MIN(HR_NBD_WITNESS_BYTES, bytes - witness->offset);
    }
}

bool hr_nbd_traits_agree(const hr_nbd_traits *known, const hr_nbd_traits *found, bool writable) {
    bool reads = found->bytes == known->bytes && found->description == known->description &&
                 found->min_bytes <= known->min_bytes && found->max_bytes >= known->max_bytes;
    bool writes = !found->read_only && found->can_flush == known->can_flush &&
                  (known->can_flush || found->can_force == known->can_force);
    return reads && (writes || !writable);
}

void hr_nbd_identity_sent(hr_nbd_identity *identity, uint64_t number, uint64_t offset,
                          uint32_t bytes) {
    if (!identity->has_recruit) {
        uint32_t turn = identity->recruits++ % (HR_NBD_WITNESSES - HR_NBD_SPREAD_WITNESSES);
        identity->witnesses[HR_NBD_SPREAD_WITNESSES + turn].offset = offset;
        identity->has_recruit = true;
    }
    for (uint32_t i = 0; i < HR_NBD_WITNESSES; ++i) {
        hr_nbd_witness *witness = &identity->witnesses[i];
        if (offset < witness->offset + HR_NBD_WITNESS_BYTES && witness->offset < offset + bytes) {
            witness->last_write = number;
            witness->from = witness->to = 0;
        }
    }
}

void hr_nbd_identity_durable(hr_nbd_identity *identity, uint64_t number, uint64_t offset,
                             uint32_t bytes, const uint8_t *data) {
    identity->has_recruit = false;
    for (uint32_t i = 0; i < HR_NBD_WITNESSES; ++i) {
        hr_nbd_witness *witness = &identity->witnesses[i];
        if (witness->last_write != number)
            continue;
        uint64_t from = MAX(offset, witness->offset);
        uint64_t to = MIN(offset + bytes, witness->offset + HR_NBD_WITNESS_BYTES);
        witness->from = (uint32_t)(from - witness->offset);
        witness->to = (uint32_t)(to - witness->offset);
        memcpy(witness->content + witness->from, data + (from - offset), to - from);
    }
}

/* FNV-1a, over the final NUL too. */
uint64_t hr_nbd_hash(uint64_t hash, const char *text) {
    static const uint64_t basis = 0xCBF29CE484222325;
    static const uint64_t prime = 0x100000001B3;
    hash ^= basis;
    do
        hash = (hash ^ (unsigned char)*text) * prime;
    while (*text++);
    return hash;
}
