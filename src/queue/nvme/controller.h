/* An NVMe controller, as the host drives it: reset, enable, admin commands and shutdown. One thread
 * at a time. Calls that return int set hr_last_error(). */
#ifndef HEADRACE_QUEUE_NVME_CONTROLLER_H
#define HEADRACE_QUEUE_NVME_CONTROLLER_H

#include "headrace/impl/queue/nvme.h"
#include "headrace/nvme.h"
#include "queue/nvme/bus.h"

/* Where the controller finds things. Host addresses will not do, as many IOMMUs have only 39 bits.
 * All lie above the interrupt window at the top of the first 4 GiB. */
#define HR_ADDRESS_ADMIN (4ULL << 30)
#define HR_ADDRESS_RINGS (5ULL << 30)
#define HR_ADDRESS_PEER_RINGS (6ULL << 30)
#define HR_ADDRESS_LINES (16ULL << 30) /* Staging lies between, at 8 GiB. */

/* A submission ring and its completion ring. */
typedef struct hr_nvme_pair {
    hr_nvme_command *commands;
    hr_nvme_completion *completions;
    uint64_t commands_address;
    uint64_t completions_address;
    uint32_t id;
    uint32_t depth;    /* a power of two */
    uint32_t position; /* how many commands the host has run on it */
} hr_nvme_pair;

enum {
    HR_NVME_LARGEST_BLOCK = 64 * 1024,
    HR_NVME_SCRATCH_BYTES = HR_NVME_LARGEST_BLOCK
};

typedef struct hr_nvme_controller {
    hr_bus *bus;
    char address[HR_PCI_ADDRESS_BYTES];
    hr_nvme_info info;
    uint64_t capabilities;
    uint32_t namespace_count; /* the highest id */
    uint64_t shutdown_time;   /* nanoseconds, as are all times here */
    uint64_t command_time;
    uint32_t pair_count; /* I/O pairs 1 to this exist */
    bool running;        /* enabled, and no command of the host's has gone unanswered */
    hr_nvme_pair admin;
    char *memory; /* the admin rings, a page list for `scratch`, and that */
    char *scratch;
} hr_nvme_controller;

int hr_nvme_open(const char *address, hr_nvme_controller **controller);

/* Deletes the pairs and shuts the controller down, which empties its write cache. Afterwards it
 * reaches no memory, whatever it does. NULL is ignored. */
void hr_nvme_close(hr_nvme_controller *controller);

/* Resets the controller, which then has let go of every command, and has no I/O pairs. */
int hr_nvme_disable(hr_nvme_controller *controller);
int hr_nvme_enable(hr_nvme_controller *controller);

/* Whether it reports a fatal error, or has left the bus. */
bool hr_nvme_has_failed(const hr_nvme_controller *controller);

/* Pair y has doorbells 2y and 2y + 1. */
uint32_t *hr_nvme_doorbell(const hr_nvme_controller *controller, uint32_t number);

/* Submits `copies` of a command, fewer than the ring's depth, and waits for them. Returns the
 * highest NVMe status, or a negative errno. Their completions stay in the ring until released. */
int hr_nvme_run(hr_nvme_controller *controller, hr_nvme_pair *pair, hr_nvme_command command,
                uint32_t copies);
void hr_nvme_release(const hr_nvme_controller *controller, const hr_nvme_pair *pair);

/* Runs and releases one command. A status other than success is -EIO: "cannot ACTION: ...". */
int hr_nvme_execute(hr_nvme_controller *controller, hr_nvme_pair *pair, hr_nvme_command command,
                    const char *action);

/* Makes the next I/O pair on zeroed, page-aligned rings, and sets its id and position. */
int hr_nvme_create_pair(hr_nvme_controller *controller, hr_nvme_pair *pair);

/* Deletes all pairs but the first `kept`. */
void hr_nvme_delete_pairs(hr_nvme_controller *controller, uint32_t kept);

/* Asks the controller to abort a command. It may decline, and the command completes either way. */
int hr_nvme_abort(hr_nvme_controller *controller, uint32_t pair_id, uint32_t command_id);

/* Points a command at the first `bytes` of controller->scratch. */
void hr_nvme_use_scratch(hr_nvme_command *command, uint32_t bytes);

/* identify.c */
int hr_nvme_identify_controller(hr_nvme_controller *controller);
/* -ENOENT for a namespace that is not active. One that cannot be used has a `refusal`. */
int hr_nvme_identify_namespace(hr_nvme_controller *controller, uint32_t id,
                               hr_nvme_namespace_info *space);

#endif
