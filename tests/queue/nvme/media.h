/* The namespaces that tests may overwrite, and a way to their bytes that shares nothing with the
 * device's code. Failures fail the test.
 *
 * They are the test controller's, unless HEADRACE_TEST_SCRATCH_NVME names real ones, with commas
 * between. */
#ifndef TESTS_QUEUE_NVME_MEDIA_H
#define TESTS_QUEUE_NVME_MEDIA_H

#include "support/device.h"

enum {
    MEDIA_ALIGNMENT = 64 << 10,
    MEDIA_BYTES = 16 << 20 /* Tests stay below this. */
};

/* Skips the test if the build has no driver. Where the drives allow, namespace 0 has small blocks,
 * 1 has large ones, and 2 is on another controller. The string lasts until the next call but three.
 */
const char *media_name(uint32_t index, bool peer_to_peer);

/* HEADRACE_TEST_SCRATCH_NVME, or NULL if that is empty. */
const char *media_real_names(void);

/* hr_open(), which skips the test if a real drive cannot reach the GPU's memory. */
hr_store *media_open(hr_context *context, const char *name, unsigned flags,
                     const hr_store_options *options);

/* The drive must be closed, and `offset` a multiple of MEDIA_ALIGNMENT. A write is padded with
 * zeros to the end of its last block. */
void media_write(const char *name, uint64_t offset, const void *data, size_t bytes);
void media_read(const char *name, uint64_t offset, void *data, size_t bytes);

#endif
