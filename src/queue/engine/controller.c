#include "queue/engine/controller.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE = 64
};

typedef struct queue {
    _Alignas(CACHE_LINE) atomic_bool fetching;
    atomic_uint head; /* of the submission ring, as an index */
    _Alignas(CACHE_LINE) atomic_bool posting;
    atomic_uint posted; /* completions since the start */
    uint32_t noticed;   /* `posted` at the last look for neglect */
} queue;

/* One for each command id. */
typedef struct operation {
    _Alignas(CACHE_LINE) hr_io io;
    hr_controller *controller;
    uint32_t queue;
} operation;

struct hr_controller {
    hr_rings rings;
    queue *queues;
    operation *operations;
    _Atomic(const hr_namespace *) *namespaces;
    hr_io blank; /* GCC would clear a literal with a string instruction, which is far slower. */
};

static void complete(hr_io *io, int status);

static void *allocate_lines(size_t bytes) {
    void *memory = aligned_alloc(CACHE_LINE, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

int hr_controller_create(const hr_rings *rings, hr_controller **controller) {
    hr_controller *made = calloc(1, sizeof *made);
    if (made) {
        made->rings = *rings;
        made->blank = (hr_io){.kind = HR_IO_FLUSH, .done = complete};
        made->queues = allocate_lines(rings->queue_count * sizeof(queue));
        made->operations = allocate_lines(rings->id_count * sizeof(operation));
        made->namespaces = calloc(rings->namespace_count, sizeof *made->namespaces);
    }
    if (!made || !made->queues || !made->operations || !made->namespaces) {
        hr_controller_free(made);
        return hr_set_error(-ENOMEM, "out of memory for the engine's queues");
    }
    *controller = made;
    return 0;
}

void hr_controller_free(hr_controller *controller) {
    if (!controller)
        return;
    free(controller->queues);
    free(controller->operations);
    free((void *)controller->namespaces);
    free(controller);
}

void hr_controller_attach(hr_controller *controller, uint32_t namespace_id,
                          const hr_namespace *space) {
    atomic_store_explicit(&controller->namespaces[namespace_id - 1], space, memory_order_release);
}

/* Completions of one queue, each an outcome word but for its phase. */
typedef struct bundle {
    const queue *pair;
    uint32_t count;
    uint32_t outcomes[HR_LARGEST_BATCH];
} bundle;

/* Commands that end while this thread is starting their batch are posted together. */
static _Thread_local bundle *gathering;

/* Fetching never outruns the room in the completion ring, so there are always entries free. */
static void post_all(hr_controller *controller, uint32_t index, const uint32_t *outcomes,
                     uint32_t count) {
    queue *pair = &controller->queues[index];
    uint32_t depth = controller->rings.queue_depth;
    uint16_t head = (uint16_t)atomic_load_explicit(&pair->head, memory_order_relaxed);
    while (atomic_exchange_explicit(&pair->posting, true, memory_order_acquire))
        sched_yield();
    uint32_t position = atomic_load_explicit(&pair->posted, memory_order_relaxed);
    for (uint32_t i = 0; i < count; ++i, ++position) {
        hr_nvme_completion *entry =
            &controller->rings.completions[index * depth + (position & (depth - 1))];
        entry->submission_head = head;
        entry->queue_id = (uint16_t)(index + 1);
        /* Pairs with hr_queue_take(). */
        hr_host_store32(&entry->outcome, outcomes[i] | hr_nvme_phase(position, depth), HR_RELEASE);
    }
    atomic_store_explicit(&pair->posted, position, memory_order_relaxed);
    atomic_store_explicit(&pair->posting, false, memory_order_release);
}

static void post(hr_controller *controller, uint32_t index, uint32_t id, uint32_t status) {
    uint32_t outcome = id | status << HR_NVME_STATUS_SHIFT;
    if (gathering && gathering->pair == &controller->queues[index] &&
        gathering->count < HR_LARGEST_BATCH)
        gathering->outcomes[gathering->count++] = outcome;
    else
        post_all(controller, index, &outcome, 1);
}

static void complete(hr_io *io, int status) {
    operation *finished = (operation *)io;
    hr_controller *controller = finished->controller;
    /* To initiators, these two mean that a request is still running. */
    if (status == -EAGAIN || status == -EINPROGRESS || status < -HR_NVME_CODE_MASK)
        status = -EIO;
    post(controller, finished->queue, (uint32_t)(finished - controller->operations),
         status ? HR_NVME_ERRNO | (uint32_t)-status : 0);
}

/* Returns an NVMe status if the command is not a valid read or write. */
static uint32_t describe_transfer(const hr_rings *rings, const hr_nvme_command *command,
                                  const hr_namespace *space, hr_io *io) {
    uint64_t bytes = ((command->more_blocks & UINT16_MAX) + 1ULL) << space->block_shift;
    uint64_t at = command->prp1 - rings->staging_address;
    if (at > rings->staging_bytes || bytes > rings->staging_bytes - at)
        return HR_NVME_INVALID_FIELD;
    if (!space->bytes || command->first_block > (space->bytes - 1) >> space->block_shift)
        return HR_NVME_OUT_OF_RANGE;
    uint64_t start = command->first_block << space->block_shift;
    io->bytes = (uint32_t)hr_smaller(bytes, space->bytes - start);
    io->offset = space->offset + start;
    io->buffer = rings->staging + at;
    return bytes - io->bytes >= 1U << space->block_shift ? HR_NVME_OUT_OF_RANGE : 0;
}

static void execute(hr_controller *controller, uint32_t index, const hr_nvme_command *command,
                    hr_executor *executor) {
    uint32_t id = command->header >> HR_NVME_ID_SHIFT;
    uint32_t opcode = command->header & HR_NVME_OPCODE_MASK;
    const hr_namespace *space = NULL;
    if (command->namespace_id - 1 < controller->rings.namespace_count)
        space = atomic_load_explicit(&controller->namespaces[command->namespace_id - 1],
                                     memory_order_acquire);
    uint32_t status = id >= controller->rings.id_count ? HR_NVME_INVALID_FIELD
                      : opcode > HR_NVME_READ          ? HR_NVME_INVALID_OPCODE
                      : !space                         ? HR_NVME_INVALID_NAMESPACE
                                                       : 0;
    if (status) {
        post(controller, index, id, status);
        return;
    }
    operation *started = &controller->operations[id];
    started->controller = controller;
    started->queue = index;
    started->io = controller->blank;
    if (opcode != HR_NVME_FLUSH) {
        started->io.kind = opcode == HR_NVME_READ ? HR_IO_READ : HR_IO_WRITE;
        status = describe_transfer(&controller->rings, command, space, &started->io);
    }
    if (status)
        post(controller, index, id, status);
    else
        hr_namespace_start(space, &started->io, executor, true);
}

/* Whether copying it could keep earlier completions waiting for long. */
static bool is_large(const hr_nvme_command *command) {
    return command->more_blocks >= HR_NVME_PAGE_BYTES >> HR_ENGINE_BLOCK_SHIFT;
}

static const uint32_t *doorbell(const hr_rings *rings, uint32_t number) {
    return &rings->doorbells[(size_t)number * HR_DOORBELL_STRIDE];
}

static void prefetch_to_write(const void *line) {
#ifdef __x86_64__ /* Unless told of the processor, compilers prefetch only to read. */
    __asm__("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* Another thread may have used the ids last, and the initiators poll the completion entries. */
static void warm_lines(const hr_controller *controller, uint32_t index,
                       const hr_nvme_command *batch, uint32_t count) {
    const hr_rings *rings = &controller->rings;
    uint32_t depth = rings->queue_depth;
    uint32_t posted = atomic_load_explicit(&controller->queues[index].posted, memory_order_relaxed);
    for (uint32_t i = 0; i < count; i += CACHE_LINE / sizeof(hr_nvme_completion))
        prefetch_to_write(&rings->completions[index * depth + ((posted + i) & (depth - 1))]);
    for (uint32_t i = 0; i < count; ++i) {
        uint32_t id = batch[i].header >> HR_NVME_ID_SHIFT;
        for (size_t at = 0; id < rings->id_count && at < sizeof(operation); at += CACHE_LINE)
            prefetch_to_write((const char *)&controller->operations[id] + at);
    }
}

uint32_t hr_controller_serve(hr_controller *controller, uint32_t queue_index, uint32_t maximum,
                             hr_executor *executor) {
    const hr_rings *rings = &controller->rings;
    queue *pair = &controller->queues[queue_index];
    const uint32_t *tail_doorbell = doorbell(rings, 2 * queue_index);
    if (hr_host_load32(tail_doorbell, HR_RELAXED) ==
            atomic_load_explicit(&pair->head, memory_order_relaxed) ||
        atomic_exchange_explicit(&pair->fetching, true, memory_order_acquire))
        return 0;

    /* Pairs with hr_queue_publish(). */
    uint32_t tail = hr_host_load32(tail_doorbell, HR_ACQUIRE);
    uint32_t reaped = hr_host_load32(doorbell(rings, 2 * queue_index + 1), HR_RELAXED);
    uint32_t head = atomic_load_explicit(&pair->head, memory_order_relaxed);
    uint32_t mask = rings->queue_depth - 1;
    uint32_t room = mask - ((head - reaped) & mask);
    uint32_t count = (uint32_t)hr_smaller(hr_smaller((tail - head) & mask, room), maximum);
    /* Copied out, since the completion of any one command frees the oldest entry. */
    hr_nvme_command batch[HR_LARGEST_BATCH];
    for (uint32_t i = 0; i < count; ++i)
        batch[i] = rings->commands[queue_index * rings->queue_depth + ((head + i) & mask)];
    atomic_store_explicit(&pair->head, (head + count) & mask, memory_order_relaxed);
    atomic_store_explicit(&pair->fetching, false, memory_order_release);

    warm_lines(controller, queue_index, batch, count);
    bundle ended; /* not cleared, for the same reason as `blank` */
    ended.pair = pair;
    ended.count = 0;
    gathering = &ended;
    for (uint32_t i = 0; i < count; ++i) {
        execute(controller, queue_index, &batch[i], executor);
        if (ended.count && (i + 1 == count || is_large(&batch[i + 1]))) {
            post_all(controller, queue_index, ended.outcomes, ended.count);
            ended.count = 0;
        }
    }
    gathering = NULL;
    return count;
}

bool hr_controller_neglected(hr_controller *controller) {
    const hr_rings *rings = &controller->rings;
    bool neglected = false;
    for (uint32_t i = 0; i < rings->queue_count; ++i) {
        queue *pair = &controller->queues[i];
        uint32_t reaped = hr_host_load32(doorbell(rings, 2 * i + 1), HR_RELAXED);
        uint32_t posted = atomic_load_explicit(&pair->posted, memory_order_relaxed);
        neglected |= ((posted - reaped) & (rings->queue_depth - 1)) > posted - pair->noticed;
        pair->noticed = posted;
    }
    return neglected;
}
