/* The memory behind the queues: how much of each thing the budgets allow, and where it goes.
 *
 * Slots are apart from ring entries, because completions come in any order and a command that
 * has timed out keeps its buffer. Their buffers have four sizes, so that thousands of small
 * reads and a few large ones fit in MAX_STAGING.
 *
 * Credits stand in for a ring's submission head: a GPU can trust only one 32-bit word of a
 * completion, and the head is not in it. One warp at a time polls a ring, since polling crosses
 * PCIe, and the others see its lock in GPU memory. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/carve.h"
#include "cache/context.h"
#include "cache/counters.h"
#include "headrace/impl/queue/bitmap.h"

enum {
    GPU_QUEUES = 32, /* A warp looks at them all in one step. */
    CPU_QUEUES = 4,
    MAX_STAGING = 80 << 20,
    CPU_CHANNELS = 2 * HR_HEADERS_PER_LINE,
    CHANNEL_DIVISOR = 8,  /* Lists get at most this fraction of the pinned budget. */
    FAILURE_DIVISOR = 32, /* The stores' failures get at most this fraction. */
    RECORDS_PER_SLOT = 2, /* Merged reads need requests and waiters, but no slot. */
    MIN_RECORDS = 256,
    ALIGNMENT = 128
};

/* Where controllers find the page list, with staging behind it. See queue/nvme/controller.h. */
static const uint64_t STAGING_ADDRESS = 8ULL << 30;

static const uint32_t staging_sizes[HR_STAGING_SIZES] = {4 << 10, 16 << 10, 128 << 10,
                                                         HR_LARGEST_LINE};
enum {
    UNCACHED_SIZE = 2
}; /* Smaller commands let several warps complete one large read. */

static uint32_t words_for(uint32_t bits) {
    return (bits + HR_BITMAP_WORD_BITS - 1) / HR_BITMAP_WORD_BITS;
}

/* Each size gets a part of the budget, and the smallest two. Large sizes come first and pass on
 * what they cannot use, so a small budget has only small buffers. */
static void count_slots(hr_state *state, uint64_t budget) {
    /* A slot outlives its place in the ring while its data is being copied out. */
    uint64_t useful = 2ULL * state->engine_credits;
    state->slot_count = 0;
    for (uint32_t size = HR_STAGING_SIZES; size--;) {
        uint64_t count = hr_smaller(budget / (size ? size + 2 : 1) / staging_sizes[size], useful);
        if (!count && budget >= 2ULL * staging_sizes[size])
            count = 1;
        state->staging_bytes[size] = staging_sizes[size];
        state->staging_count[size] = (uint32_t)count;
        state->slot_count += (uint32_t)count;
        budget -= count * staging_sizes[size];
        if (count && size <= UNCACHED_SIZE && !state->uncached_bytes)
            state->uncached_bytes = staging_sizes[size];
    }
    state->request_count =
        words_for(MIN_RECORDS + RECORDS_PER_SLOT * state->slot_count) * HR_BITMAP_WORD_BITS;
}

static uint32_t count_channels(const hr_context *context, uint64_t budget) {
    uint32_t count = context->device.number == HR_DEVICE_CPU ? CPU_CHANNELS : HR_MAX_CHANNELS;
    /* Pinning takes time, so tiny queues get few channels, as they get few slots. */
    while (count > HR_HEADERS_PER_LINE * context->state.engine_credits ||
           count * (HR_LIST_BYTES + sizeof(hr_channel) + sizeof(uint32_t)) > budget)
        count /= 2;
    return count >= HR_HEADERS_PER_LINE ? count : 0;
}

/* Gives the page list, and the size of it all. */
static size_t carve_shared(hr_context *context, char *base, uint64_t **page_list) {
    hr_state *state = &context->state;
    hr_rings *rings = &context->rings;
    size_t entries = (size_t)state->queue_count * context->options.queue_depth;
    *rings = (hr_rings){.queue_count = state->queue_count,
                        .queue_depth = context->options.queue_depth,
                        .id_count = state->slot_count,
                        .namespace_count = HR_MAX_STORES,
                        .channels.count = rings->channels.count};
    for (uint32_t size = 0; size < HR_STAGING_SIZES; ++size)
        rings->staging_bytes += (size_t)state->staging_count[size] * state->staging_bytes[size];
    hr_carver carver = {base, 0};
    context->signals = hr_carve(&carver, sizeof(hr_signals), ALIGNMENT);
    state->failures = hr_carve(&carver, state->failure_count * sizeof(hr_failure), ALIGNMENT);
    rings->doorbells = hr_carve(
        &carver, 2ULL * state->queue_count * HR_DOORBELL_STRIDE * sizeof(uint32_t), ALIGNMENT);
    rings->commands = hr_carve(&carver, entries * sizeof(hr_nvme_command), HR_NVME_PAGE_BYTES);
    rings->completions =
        hr_carve(&carver, entries * sizeof(hr_nvme_completion), HR_NVME_PAGE_BYTES);
    *page_list = hr_carve(&carver, rings->staging_bytes / HR_NVME_PAGE_BYTES * sizeof(uint64_t),
                          HR_NVME_PAGE_BYTES);
    rings->staging = hr_carve(&carver, rings->staging_bytes, HR_NVME_PAGE_BYTES);
    hr_channels *lists = &rings->channels;
    lists->staging = hr_carve(&carver, (size_t)lists->count * HR_LIST_BYTES, ALIGNMENT);
    lists->channels = hr_carve(&carver, lists->count * sizeof(hr_channel), ALIGNMENT);
    lists->headers = hr_carve(&carver, lists->count * sizeof(uint32_t), ALIGNMENT);
    return carver.used;
}

static int create_shared(hr_context *context) {
    const hr_options *options = &context->options;
    hr_state *state = &context->state;
    uint64_t *page_list = NULL;
    state->failure_count = (uint32_t)hr_smaller(
        options->pinned_bytes / FAILURE_DIVISOR / sizeof(hr_failure), HR_MAX_STORES);
    uint64_t fixed = carve_shared(context, NULL, &page_list) + options->host_cache_bytes;
    /* Half of what is left stays for resident files, and covers the page list. */
    if (options->host_cache_bytes < options->pinned_bytes && fixed < options->pinned_bytes) {
        uint64_t left = options->pinned_bytes - fixed;
        context->rings.channels.count = count_channels(context, left / CHANNEL_DIVISOR);
        left -= carve_shared(context, NULL, &page_list) + options->host_cache_bytes - fixed;
        count_slots(state, hr_smaller(left - (options->pinned_bytes - fixed) / 2, MAX_STAGING));
    }
    if (!state->staging_count[0])
        return hr_set_error(-ENOMEM,
                            "the pinned budget of %" PRIu64
                            " bytes is too small: the rings and the "
                            "host tier need %" PRIu64 ", and staging at least %d more",
                            options->pinned_bytes, fixed, 2 * HR_NVME_PAGE_BYTES);
    context->shared_bytes = carve_shared(context, NULL, &page_list);
    int status = context->device.operations->allocate(&context->device, HR_MEMORY_PINNED,
                                                      context->shared_bytes + HR_NVME_PAGE_BYTES,
                                                      &context->shared);
    if (status)
        return status;
    /* An IOMMU maps whole pages. */
    size_t skip = (0 - (uintptr_t)context->shared) % HR_NVME_PAGE_BYTES;
    carve_shared(context, (char *)context->shared + skip, &page_list);
    state->mailbox = &context->signals->mailbox;
    state->staging = context->rings.staging;
    state->page_list_address =
        STAGING_ADDRESS + (uintptr_t)page_list % (uint64_t)sysconf(_SC_PAGESIZE);
    state->staging_address =
        state->page_list_address + (uint64_t)(state->staging - (char *)page_list);
    context->rings.staging_address = state->staging_address;
    for (size_t page = 0; page < context->rings.staging_bytes / HR_NVME_PAGE_BYTES; ++page)
        page_list[page] = state->staging_address + page * HR_NVME_PAGE_BYTES;
    return 0;
}

static hr_bitmap carve_bitmap(hr_carver *carver, uint32_t first, uint32_t count) {
    uint32_t words = words_for(count);
    return (hr_bitmap){hr_carve(carver, words * sizeof(uint32_t), ALIGNMENT), hr_modulus_of(words),
                       first};
}

/* Returns the size of it all. The part that does not start as zeros ends at `*preset`. */
static size_t carve_control(hr_state *state, hr_channels *lists, char *base, size_t *preset) {
    hr_carver carver = {base, sizeof(hr_state)};
    state->queues = hr_carve(&carver, HR_MAX_QUEUES * sizeof(hr_queue), ALIGNMENT);
    state->slots = hr_carve(&carver, state->slot_count * sizeof(hr_slot), ALIGNMENT);
    /* Largest first, so that each buffer's PRP list lies within one page of the page list. */
    for (uint32_t size = HR_STAGING_SIZES, first = 0; size--; first += state->staging_count[size])
        state->free_slots[size] = carve_bitmap(&carver, first, state->staging_count[size]);
    state->free_waiters = carve_bitmap(&carver, 0, state->request_count);
    state->free_requests = carve_bitmap(&carver, 0, state->request_count);
    *preset = carver.used;
    state->waiters = hr_carve(&carver, state->request_count * sizeof(hr_waiter), ALIGNMENT);
    state->requests = hr_carve(&carver, state->request_count * sizeof(hr_request), ALIGNMENT);
    state->stores = hr_carve(&carver, HR_MAX_STORES * sizeof(hr_store_state), ALIGNMENT);
    state->counters =
        hr_carve(&carver, hr_first_shard(HR_MAX_STORES) * sizeof(hr_counters), ALIGNMENT);
    lists->turns = hr_carve(&carver, sizeof *lists->turns, ALIGNMENT);
    return carver.used;
}

static void free_all(const hr_bitmap *bitmap, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i)
        bitmap->words[i / HR_BITMAP_WORD_BITS] |= 1U << i % HR_BITMAP_WORD_BITS;
}

/* `image` is the control block as laid out in host memory. */
static void preset_control(const hr_state *image, const hr_rings *rings) {
    for (size_t i = 0; i < image->queue_count; ++i)
        image->queues[i] =
            (hr_queue){.credits = rings->queue_depth - 1,
                       .commands = rings->commands + i * rings->queue_depth,
                       .completions = rings->completions + i * rings->queue_depth,
                       .submission_doorbell = rings->doorbells + 2 * i * HR_DOORBELL_STRIDE,
                       .completion_doorbell = rings->doorbells + (2 * i + 1) * HR_DOORBELL_STRIDE,
                       .depth = rings->queue_depth};
    uint32_t page = 0;
    for (uint32_t size = HR_STAGING_SIZES; size--;) {
        for (uint32_t i = 0; i < image->staging_count[size]; ++i) {
            image->slots[image->free_slots[size].first + i] =
                (hr_slot){.page = page, .size = (uint16_t)size};
            page += image->staging_bytes[size] / HR_NVME_PAGE_BYTES;
        }
        free_all(&image->free_slots[size], image->staging_count[size]);
    }
    free_all(&image->free_waiters, image->request_count);
    free_all(&image->free_requests, image->request_count);
}

static int create_control(hr_context *context) {
    hr_device *device = &context->device;
    size_t preset = 0;
    hr_channels *lists = &context->rings.channels;
    size_t bytes = carve_control(&context->state, lists, NULL, &preset);
    if (context->options.gpu_bytes && bytes >= context->options.gpu_bytes)
        return hr_set_error(-ENOMEM,
                            "the GPU budget of %" PRIu64 " bytes is too small: the queues need %zu",
                            context->options.gpu_bytes, bytes);
    char *block = calloc(1, bytes + ALIGNMENT);
    if (!block)
        return hr_set_error(-ENOMEM, "out of memory for the queues");
    int status = device->operations->allocate(device, HR_MEMORY_DEVICE, bytes, &context->control);
    if (!status) {
        char *base = block + ALIGNMENT - (uintptr_t)block % ALIGNMENT;
        hr_state image = context->state;
        carve_control(&image, lists, base, &preset);
        preset_control(&image, &context->rings);
        context->control_bytes = carve_control(&context->state, lists, context->control, &preset);
        *(hr_state *)base = context->state;
        status =
            device->operations->copy(device, context->control, base, preset, device->side_stream);
    }
    free(block);
    return status;
}

int hr_layout_create(hr_context *context) {
    hr_options *options = &context->options;
    if (!options->queue_count)
        options->queue_count = context->device.number == HR_DEVICE_CPU ? CPU_QUEUES : GPU_QUEUES;
    context->state.queue_count = options->queue_count;
    context->state.engine_queues = hr_modulus_of(options->queue_count);
    context->state.engine_credits = options->queue_count * (options->queue_depth - 1);
    int status = create_shared(context);
    return status ? status : create_control(context);
}
