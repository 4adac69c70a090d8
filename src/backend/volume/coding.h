/* CRC32C and Reed-Solomon codes, by ISA-L. */
#ifndef HEADRACE_BACKEND_VOLUME_CODING_H
#define HEADRACE_BACKEND_VOLUME_CODING_H

#include "backend/volume/format.h"

/* Must have succeeded before any other call here. Sets hr_last_error() on failure. */
int hr_coding_load(void);

uint32_t hr_crc(const void *data, size_t bytes);

/* For the structures of format.h that start with a checksum. */
void hr_seal(void *structure, size_t bytes);
bool hr_is_sealed(const void *structure, size_t bytes);

/* The checksum of a volume's block. It is never 0. */
uint32_t hr_block_sum(const void *block, uint64_t address);

enum {
    HR_TABLE_BYTES_PER_FACTOR = 32
};

/* A stripe's chunks have roles: first the data, then the parity. */
typedef struct hr_code {
    uint32_t data;
    uint32_t parity;
    uint8_t factors[HR_MAX_PARITY * HR_MAX_WIDTH];
    uint8_t tables[HR_MAX_PARITY * HR_MAX_WIDTH * HR_TABLE_BYTES_PER_FACTOR];
} hr_code;

void hr_code_init(hr_code *code, uint32_t data, uint32_t parity);

/* `roles` has a buffer of `bytes` for each role. */
void hr_code_encode(const hr_code *code, uint8_t **roles, size_t bytes);

/* Adds one data role's share to the parity. Adding it again takes it out. */
void hr_code_toggle(const hr_code *code, uint32_t role, uint8_t **roles, size_t bytes);

/* The roles to decode from: the first code->data of those in the mask `present`. */
uint32_t hr_code_sources(const hr_code *code, uint32_t present);

/* Computes the data roles in the mask `wanted`, none of which is among the sources. */
void hr_code_decode(const hr_code *code, uint32_t sources, uint32_t wanted, uint8_t **roles,
                    size_t bytes);

#endif
