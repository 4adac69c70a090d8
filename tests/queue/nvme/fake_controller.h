/* What the test controller's two halves share: the bus, and the controller behind it. */
#ifndef TESTS_QUEUE_NVME_FAKE_CONTROLLER_H
#define TESTS_QUEUE_NVME_FAKE_CONTROLLER_H

#include <pthread.h>

#include "device/device.h"
#include "headrace/impl/queue/nvme.h"
#include "queue/nvme/bus.h"
#include "queue/nvme/fake.h"

enum {
    FAKE_MAX_MAPPINGS = 16,
    FAKE_MAX_PAIRS = 64,
    FAKE_MAX_PENDING = 8192,
    FAKE_DOORBELLS = 0x1000
};

typedef struct fake_mapping {
    char *memory;
    uint64_t address;
    size_t bytes;
} fake_mapping;

typedef struct fake_pair {
    uint64_t commands; /* addresses, or 0 for a ring that does not exist */
    uint64_t completions;
    uint32_t depth;
    uint32_t head;
    uint32_t posted;
} fake_pair;

typedef struct fake_command {
    hr_nvme_command entry;
    uint32_t pair;
    bool held;
    bool aborted;
} fake_command;

typedef struct fake_controller {
    hr_bus bus;
    fake_drive *drive;
    hr_device copier; /* its stream waits for no kernel */
    pthread_t thread;
    pthread_mutex_t lock; /* for all below */
    atomic_uint callers;  /* who want the lock */
    bool stopping;
    bool isolated;
    bool enabled;
    uint32_t settings; /* CC, as it was enabled */
    fake_mapping mappings[FAKE_MAX_MAPPINGS];
    fake_pair pairs[FAKE_MAX_PAIRS];
    fake_command pending[FAKE_MAX_PENDING];
    uint32_t pending_count;
    uint64_t dice;
} fake_controller;

/* fake_bus.c */
void fake_violation(fake_controller *self, const char *what);
/* Each stays within one page. A read gives zeros where nothing is mapped. A write returns whether
 * it went to the device's memory. */
void fake_read(fake_controller *self, void *to, uint64_t address, size_t bytes);
bool fake_write(fake_controller *self, uint64_t address, const void *from, size_t bytes);

/* fake_controller.c */
void fake_power_on(fake_controller *self);
/* Does what there is to do, and returns whether there was anything. */
bool fake_step(fake_controller *self);

#endif
