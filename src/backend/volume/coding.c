#include "backend/volume/coding.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define ISAL_NAME "libisal.so.2"

/* The calls of ISA-L's crc.h and erasure_code.h. They change no input, but are not declared so. */
static struct {
    unsigned (*crc32_iscsi)(const void *data, int bytes, unsigned state);
    uint8_t (*gf_mul)(uint8_t a, uint8_t b);
    uint8_t (*gf_inv)(uint8_t a);
    int (*gf_invert_matrix)(uint8_t *in, uint8_t *out, int order);
    void (*ec_init_tables)(int sources, int outputs, const uint8_t *factors, uint8_t *tables);
    void (*ec_encode_data)(int bytes, int sources, int outputs, const uint8_t *tables,
                           uint8_t **from, uint8_t **to);
    void (*ec_encode_data_update)(int bytes, int sources, int outputs, int source,
                                  const uint8_t *tables, const uint8_t *from, uint8_t **to);
} isal;

static char load_failure[HR_POOL_TEXT_BYTES];

static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static void load(void) {
#define FIND(name) find(library, #name, (void *)&isal.name)
    void *library = dlopen(ISAL_NAME, RTLD_NOW | RTLD_LOCAL);
    if (!library || !FIND(crc32_iscsi) || !FIND(gf_mul) || !FIND(gf_inv) ||
        !FIND(gf_invert_matrix) || !FIND(ec_init_tables) || !FIND(ec_encode_data) ||
        !FIND(ec_encode_data_update))
        snprintf(load_failure, sizeof load_failure, "%s", dlerror());
}

int hr_coding_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (*load_failure)
        return hr_set_error(-ENOTSUP, "pools and volumes need ISA-L (the package libisal2): %s",
                            load_failure);
    return 0;
}

uint32_t hr_crc(const void *data, size_t bytes) {
    return ~isal.crc32_iscsi(data, (int)bytes, UINT32_MAX);
}

void hr_seal(void *structure, size_t bytes) {
    uint32_t *words = structure;
    words[0] = hr_crc(words + 1, bytes - sizeof *words);
}

bool hr_is_sealed(const void *structure, size_t bytes) {
    const uint32_t *words = structure;
    return words[0] == hr_crc(words + 1, bytes - sizeof *words);
}

uint32_t hr_block_sum(const void *block, uint64_t address) {
    uint32_t sum = isal.crc32_iscsi(block, HR_BLOCK_BYTES, (uint32_t)(address ^ address >> 32));
    return sum ? sum : 1;
}

/* A Cauchy matrix, every square part of which can be inverted. One data role is simply copied. */
void hr_code_init(hr_code *code, uint32_t data, uint32_t parity) {
    code->data = data;
    code->parity = parity;
    for (uint32_t p = 0; p < parity; ++p)
        for (uint32_t d = 0; d < data; ++d)
            code->factors[p * data + d] = data == 1 ? 1 : isal.gf_inv((uint8_t)((data + p) ^ d));
    if (parity)
        isal.ec_init_tables((int)data, (int)parity, code->factors, code->tables);
}

void hr_code_encode(const hr_code *code, uint8_t **roles, size_t bytes) {
    if (code->parity)
        isal.ec_encode_data((int)bytes, (int)code->data, (int)code->parity, code->tables, roles,
                            roles + code->data);
}

void hr_code_toggle(const hr_code *code, uint32_t role, uint8_t **roles, size_t bytes) {
    isal.ec_encode_data_update((int)bytes, (int)code->data, (int)code->parity, (int)role,
                               code->tables, roles[role], roles + code->data);
}

uint32_t hr_code_sources(const hr_code *code, uint32_t present) {
    uint32_t rest = present;
    for (uint32_t i = 0; i < code->data; ++i)
        rest &= rest - 1;
    return present & ~rest;
}

/* With e data roles missing, the sources end in e parity roles. Those give e equations, so only an
 * e by e matrix needs inverting, which is cheap enough to do for every read. */
void hr_code_decode(const hr_code *code, uint32_t sources, uint32_t wanted, uint8_t **roles,
                    size_t bytes) {
    uint32_t source[HR_MAX_WIDTH] = {0};
    uint32_t missing[HR_MAX_WIDTH] = {0};
    uint8_t *from[HR_MAX_WIDTH];
    uint32_t count = 0;
    uint32_t order = 0;
    for (uint32_t role = 0; role < code->data + code->parity; ++role) {
        if (sources >> role & 1) {
            from[count] = roles[role];
            source[count++] = role;
        } else if (role < code->data) {
            missing[order++] = role;
        }
    }
    uint32_t known = code->data - order;
    const uint8_t *equations[HR_MAX_PARITY];
    uint8_t matrix[HR_MAX_PARITY * HR_MAX_PARITY];
    uint8_t inverse[HR_MAX_PARITY * HR_MAX_PARITY];
    for (uint32_t e = 0; e < order; ++e) {
        equations[e] = code->factors + (size_t)(source[known + e] - code->data) * code->data;
        for (uint32_t m = 0; m < order; ++m)
            matrix[e * order + m] = equations[e][missing[m]];
    }
    isal.gf_invert_matrix(matrix, inverse, (int)order);

    uint8_t factors[HR_MAX_PARITY * HR_MAX_WIDTH] = {0};
    uint8_t *to[HR_MAX_PARITY];
    size_t outputs = 0;
    for (uint32_t m = 0; m < order; ++m) {
        if (!(wanted >> missing[m] & 1))
            continue;
        uint8_t *row = factors + outputs * code->data;
        to[outputs++] = roles[missing[m]];
        for (uint32_t e = 0; e < order; ++e) {
            row[known + e] = inverse[m * order + e];
            for (uint32_t s = 0; s < known; ++s)
                row[s] ^= isal.gf_mul(inverse[m * order + e], equations[e][source[s]]);
        }
    }
    if (!outputs)
        return;
    uint8_t tables[sizeof code->tables];
    isal.ec_init_tables((int)code->data, (int)outputs, factors, tables);
    isal.ec_encode_data((int)bytes, (int)code->data, (int)outputs, tables, from, to);
}
