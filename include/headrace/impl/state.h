/* The structures that the host lays out and device threads share. Everything that threads update
 * lives in device memory, because a GPU may have no atomics on host memory. */
#ifndef HEADRACE_IMPL_STATE_H
#define HEADRACE_IMPL_STATE_H

#include "layout.h"
#include "queue/nvme.h"

#define HR_NONE 0xFFFFFFFFU

/* ---- Kernels of another layout -------------------------------------------------------------- */

/* A kernel has these structures compiled into it. So each store and group bears the library's
 * stamp, which device calls compare with their own before they follow any pointer. `stamp` and
 * `foreign_flags` keep their offsets and meanings in every release. */
enum {
    HR_PROTOCOL = 1, /* Raise it when a field changes its meaning: that changes HR_LAYOUT too. */
    HR_STAMP_PEEKS = 1 << 0,    /* The policy allows hr_cache_peek(). */
    HR_STAMP_UNFENCED = 1 << 1, /* The device runs the code that HR_UNFENCED was tested in. */
    HR_STAMP_LAYOUT_SHIFT = 2,
    HR_STAMP_CLOSED = 0 /* the whole stamp of a store that has gone */
};
#define HR_STAMP ((uint32_t)HR_LAYOUT << HR_STAMP_LAYOUT_SHIFT)

/* Two pinned words, which a kernel of another layout sets to 1 in this order. */
typedef struct hr_foreign_flags {
    uint32_t *foreign;
    uint32_t *news;
} hr_foreign_flags;

/* ---- The cache ------------------------------------------------------------------------------ */

/* A line's word holds its key, state and pins, so one atomic add both pins it and tells whether it
 * is the line that was wanted. A mistaken pin is simply taken back, which is why every other change
 * leaves the pin bits alone, or requires them to be zero.
 *
 *   INVALID: neither flag    BUSY: being filled    READY: VALID    MODIFIED: VALID and DIRTY
 *
 * A key is a store's first key plus the line's number in that store. */
#define HR_LINE_KEY ((1ULL << 37) - 1)
#define HR_LINE_VALID (1ULL << 37)
#define HR_LINE_BUSY (1ULL << 38)
#define HR_LINE_DIRTY (1ULL << 39)
#define HR_LINE_WRITING (1ULL << 40)    /* a write-back is with the controller */
#define HR_LINE_PREFETCHED (1ULL << 41) /* and not read since */
#define HR_LINE_USED (1ULL << 42)
#define HR_LINE_REUSED (1ULL << 43)
#define HR_LINE_PIN (1ULL << 44)
#define HR_LINE_HISTORY (HR_LINE_PREFETCHED | HR_LINE_USED | HR_LINE_REUSED)
/* Pins beyond this are refused. The 393,216 above it absorb all running threads trying at once. */
#define HR_LINE_CROWDED (0xA0000 * HR_LINE_PIN)

/* While a fill or write-back is under way, `waiters` is OPEN plus one more than the index of the
 * first waiter in its list. Afterwards it holds that operation's errno. */
#define HR_WAITERS_OPEN (1U << 31)
#define HR_WAITERS_HELD (1U << 30) /* the write-back timed out, and the controller still has it */
#define HR_WAITERS_VALUE (HR_WAITERS_HELD - 1)

typedef struct HR_ALIGNED(16) hr_line {
    uint64_t word;
    uint32_t waiters;
    uint32_t note; /* the policy's */
} hr_line;

enum {
    HR_MAX_WAYS = 16
};

/* These are shifts. */
typedef enum hr_set_field {
    HR_SET_HAND = 0,
    HR_SET_AGEING = 8, /* the next way to check for a forgotten prefetch */
    HR_SET_REACH = 16  /* how many of the following sets may have held lines of this one's keys */
} hr_set_field;

enum {
    HR_SET_FIELD_MASK = 0xFF
};

typedef struct HR_ALIGNED(32) hr_set {
    /* A byte of each way's key's hash, so that a look-up is one small read. Way w has byte w / 4 of
     * 32-bit half w % 4. Fingerprints only say where to look: the line's word decides. */
    uint64_t fingerprints[2];
    uint32_t version; /* odd while a thread replaces a line; that lock guards the rest */
    uint32_t fields;  /* a byte for each hr_set_field; also read without the lock */
    union {
        uint64_t ghosts; /* S3-FIFO: the fingerprints of lines that left without being used again */
        uint32_t uses;   /* LRU: its clock, which hits advance without the lock */
    };
} hr_set;

/* One line size's share of one tier. Way w of set s is line s * ways + w. */
typedef struct HR_ALIGNED(16) hr_table {
    hr_set *sets;
    hr_line *lines;
    char *data;
    uint32_t set_count; /* 0 if the tier is absent */
    uint32_t ways;
    uint16_t *owners; /* the store of each line, for writing it back; NULL in the host tier */
    uint32_t policy;
} hr_table;

/* ---- Commands and requests ------------------------------------------------------------------ */

/* Free records, one bit each. */
typedef struct hr_bitmap {
    uint32_t *words;
    hr_modulus length; /* in words */
    uint32_t first;    /* the index of the record that bit 0 stands for */
} hr_bitmap;

/* Staging buffers come in a few sizes, each a slot's own. */
enum {
    HR_STAGING_SIZES = 4,
    HR_SHORT_SIZES = 2 /* the smallest, which the short path uses: see queue/short_send.h */
};

typedef enum hr_command_kind {
    HR_COMMAND_NONE,
    HR_COMMAND_FILL,
    HR_COMMAND_READ, /* past the cache */
    HR_COMMAND_WRITE_BACK,
    HR_COMMAND_FLUSH
} hr_command_kind;

typedef struct hr_command {
    struct hr_store_state *store;
    char *to;
    uint64_t offset;
    uint32_t bytes;
    uint32_t owner; /* the line that is filled or written back; otherwise the request */
    uint32_t kind;
} hr_command;

/* A slot's state: flags, its age in scans, its queue, and its position there in the high word. */
enum {
    HR_SLOT_SENT = 1 << 0,
    HR_SLOT_HELD = 1 << 1,      /* by the controller */
    HR_SLOT_EXPIRED = 1 << 2,   /* a scan has taken on reporting its failure, */
    HR_SLOT_REPORTED = 1 << 3,  /* and has done so */
    HR_SLOT_CONTINUED = 1 << 4, /* this is not the command's first step; see steps.h */
    HR_SLOT_SEEN = 1 << 5,      /* by a scan */
    HR_SLOT_SHORT = 1 << 6,     /* a read whose completion may take the short path */
    HR_SLOT_AGE_SHIFT = 8,
    HR_SLOT_QUEUE_SHIFT = 16,
    HR_SLOT_FIELD_MASK = 0xFF,
    HR_SLOT_POSITION_SHIFT = 32
};

HR_INLINE uint32_t hr_slot_sent_to(uint64_t state) {
    return (uint32_t)(state >> HR_SLOT_QUEUE_SHIFT) & HR_SLOT_FIELD_MASK;
}

/* A command in flight. Its index is the NVMe command id. */
typedef struct HR_ALIGNED(64) hr_slot {
    hr_command command;
    uint64_t state;
    uint32_t page; /* where its staging buffer starts */
    uint16_t size; /* which size of buffer that is */
    /* On a drive, `command` is only the step that is under way. */
    uint16_t merging; /* It is reading the blocks that it will partly write. */
    uint32_t rest;    /* the bytes that follow it */
    uint32_t locks;   /* two block locks, of 16 bits each; 0 for none */
} hr_slot;

/* A request's interest in part of a line that is being filled or written back. */
typedef struct HR_ALIGNED(32) hr_waiter {
    char *buffer;
    uint32_t skip;
    uint32_t bytes;
    uint32_t request;
    uint32_t next; /* one more than the index of the next waiter, or 0 */
    uint32_t writes;
} hr_waiter;

enum {
    HR_REMEMBERED_FAILURES = 3
};

/* The record behind a ticket. It is reused as soon as its request ends, so it keeps its last few
 * failures, each a generation above an errno byte, for tickets that are asked about later. */
typedef struct HR_ALIGNED(64) hr_request {
    uint64_t ended;   /* how many requests have ended here */
    uint32_t pending; /* its waiters and commands, and one for the thread that is starting it */
    uint32_t error;
    hr_group *group;
    uint64_t tag;
    uint64_t failures[HR_REMEMBERED_FAILURES];
    uint64_t forgotten; /* the newest generation to have dropped out of `failures` */
} hr_request;

typedef struct hr_group_entry {
    uint64_t tag;
    uint64_t stamp; /* one more than its position, above an errno byte */
} hr_group_entry;

/* The entries follow the structure. */
struct hr_group {
    hr_foreign_flags foreign_flags;
    uint32_t stamp;
    struct hr_state *context;
    uint64_t joined;
    uint64_t posted;
    uint64_t collected;
    uint32_t running;
    uint32_t error;
    uint32_t capacity;
    uint32_t entry_mask;
};

/* ---- Queues --------------------------------------------------------------------------------- */

/* What the host needs to reset a drive under running kernels, since it can read neither a doorbell
 * nor the slots. These two are in pinned host memory. */
enum {
    HR_NOTE_RINGING = 1 << 0,
    HR_NOTE_SKIPPED = 1 << 1,
    HR_NOTE_POSITION_SHIFT = 32
};

typedef struct HR_ALIGNED(64) hr_doorbell_note {
    uint64_t news; /* from the device: the last position to be rung, above flags */
    uint32_t shut; /* from the host: leave the doorbell alone */
} hr_doorbell_note;

/* An entry for each slot follows: its state as it was sent, or 0 once it has been reaped. */
typedef struct HR_ALIGNED(64) hr_drive_inflight {
    uint32_t last_error; /* an NVMe status */
} hr_drive_inflight;

HR_INLINE uint64_t *hr_drive_entries(hr_drive_inflight *inflight) {
    return (uint64_t *)(inflight + 1);
}

/* The host engine's queues come first, and then the drives'. */
enum {
    HR_MAX_QUEUES = HR_SLOT_FIELD_MASK + 1,
    HR_RANGE_COUNT_SHIFT = 16,
    HR_RANGE_FIRST_MASK = 0xFFFF
};

/* Some consecutive queues, in one word. */
HR_INLINE uint32_t hr_queue_range(uint32_t first, uint32_t count) {
    return count << HR_RANGE_COUNT_SHIFT | first;
}

/* Positions count from the ring's first use, and wrap at 2^32. */
typedef struct HR_ALIGNED(128) hr_queue {
    uint32_t credits; /* how many more commands the rings can take; below 0 only in passing */
    uint32_t reaping; /* held for one read of the completion ring */
    uint32_t head;
    uint32_t scanned_head; /* `head` at the last scan */
    uint32_t reserved;
    uint32_t published;
    hr_nvme_command *commands;
    hr_nvme_completion *completions;
    uint32_t *submission_doorbell;
    uint32_t *completion_doorbell;
    uint32_t depth; /* 1 for a queue that is not in use */
    /* A drive's. */
    uint32_t to_lines;       /* Its reads land in the cache, and not in staging. */
    uint64_t line_bias;      /* turns a pointer into the cache into the drive's address */
    hr_doorbell_note *notes; /* one for each doorbell; NULL for the host engine */
    hr_drive_inflight *inflight;
} hr_queue;

/* ---- Errors and counters -------------------------------------------------------------------- */

typedef enum hr_cause {
    HR_CAUSE_READ,
    HR_CAUSE_WRITE,
    HR_CAUSE_FLUSH,
    HR_CAUSE_RANGE,
    HR_CAUSE_READ_ONLY,
    HR_CAUSE_BUFFER,
    HR_CAUSE_ARGUMENT,
    HR_CAUSE_GROUP_FULL,
    HR_CAUSE_SHARE,
    HR_CAUSE_RECLAIM,
    HR_CAUSE_ELEMENT,
    HR_CAUSE_ROW,  /* `offset` is an id, and `bytes` the number of rows */
    HR_CAUSE_HOLD, /* `bytes` is the number of the cache's lines */
    HR_CAUSE_BAG   /* `offset` is a bag's number, and `bytes` the number of ids */
} hr_cause;

enum {
    HR_MAX_STORES = 2048
};

/* A store's first failure since the host last looked, in pinned host memory. */
typedef struct hr_failure {
    uint64_t offset;
    uint64_t bytes;
    uint32_t order; /* among the failures of all stores */
    uint32_t cause;
    int32_t status;
    uint32_t reported; /* one more than `checked` while the fields above hold a failure */
    uint32_t checked;  /* from the host: how many it has taken */
    uint32_t foreign;  /* see hr_foreign_flags */
    uint32_t strayed;  /* not 0 after a read through a hold of what it does not have */
} hr_failure;

/* Pinned host memory. */
typedef struct hr_mailbox {
    /* From the host. */
    uint32_t tick; /* the watchdog's clock, which stops when the process does */
    uint32_t aborted;
    uint32_t reset_epoch; /* a change ends failing fast after a deadlock or a dead store */
    /* From the device. */
    uint32_t overdue; /* changes while the controller holds commands that have timed out */
    uint32_t news;    /* set after each failure, and cleared by the host before it looks for them */
    uint32_t foreign; /* see hr_foreign_flags; for groups, which have no store */
} hr_mailbox;

/* A command times out once more than this many ticks have passed over it. */
enum {
    HR_TICKS_PER_TIMEOUT = 8
};

typedef enum hr_counter {
    HR_COUNT_HITS,
    HR_COUNT_MISSES,
    HR_COUNT_MERGED,
    HR_COUNT_HOST_HITS,
    HR_COUNT_EVICTIONS,
    HR_COUNT_PREFETCHES,
    HR_COUNT_PREFETCHES_DROPPED,
    HR_COUNT_WRITE_BACKS,
    HR_COUNT_COMMANDS,
    HR_COUNT_DOORBELLS,
    HR_COUNT_BYTES_READ,
    HR_COUNT_BYTES_WRITTEN,
    HR_COUNT_ERRORS,
    HR_COUNT_TIMEOUTS,
    HR_COUNT_SERVICE,
    HR_COUNT_RESIDENT_READS,
    HR_COUNT_RESIDENT_BYTES, /* which HR_COUNT_BYTES_READ leaves out */
    HR_COUNT_WAIT,           /* nanoseconds in which a call on rows was waiting for a miss */
    HR_COUNTERS
} hr_counter;

/* Multiprocessors count in different shards. The context has this many, and a store at most so
 * many. */
enum {
    HR_COUNTER_SHARDS = 128
};

typedef struct HR_ALIGNED(32) hr_counters {
    uint64_t value[HR_COUNTERS];
} hr_counters;

/* ---- Stores and contexts -------------------------------------------------------------------- */

/* What the engine does for a store by list, and not by commands: see src/queue/channels.h. */
enum {
    HR_LISTS_READ = 1 << 0,
    HR_LISTS_WRITE = 1 << 1
};

/* Constant while kernels use the store, but for `alarm`, `dead` and `waited_until`. */
typedef struct HR_ALIGNED(128) hr_store_state {
    hr_table cache;
    uint64_t bytes;
    uint64_t first_key;
    uint64_t line_inverse; /* 2^64 / line_bytes */
    uint32_t line_bytes;
    uint32_t line_shift; /* 0 unless line_bytes is a power of two */
    uint64_t settled;    /* the history bits that a hit would leave as they are */
    hr_counters *counters;
    struct hr_state *context;
    const char *resident;
    uint16_t writable;
    /* The staging size of a line, if the engine fills it and no tier of the GPU's could. Otherwise
     * HR_STAGING_SIZES. */
    uint16_t fill_size;
    uint32_t index;      /* in the context */
    uint32_t stamp;      /* HR_STAMP, with its flags */
    uint32_t shard_mask; /* one less than the number of `counters` */

    hr_foreign_flags foreign_flags;
    hr_table host_cache;
    uint64_t origin; /* the byte of the namespace at which the store starts */
    uint32_t block_shift;
    uint32_t alarm; /* one more than the tick of the first time-out since the store last answered */
    uint32_t dead;  /* one more than `reset_epoch` when a later command timed out too */
    uint32_t namespace_id;
    uint32_t largest_step; /* in bytes; a longer command takes several */
    uint32_t queues;       /* an hr_queue_range() */
    uint32_t peer_queues;  /* for fills that land straight in their lines, or 0 */
    uint32_t on_drive;
    /* For the calls on rows. */
    uint32_t lists;
    uint32_t ghost_count;
    uint32_t *ghosts; /* fingerprints of recent misses in the store's table */
    uint64_t waited_until;
} hr_store_state;

enum {
    HR_BLOCK_LOCK_BITS = 12,
    HR_BLOCK_LOCK_WORDS = (1 << HR_BLOCK_LOCK_BITS) / 32,
    HR_JAMMED_ENGINE = 1 << HR_STAGING_SIZES
};

/* Warps that found no room for their commands, and wait in order. These count their places. */
typedef struct HR_ALIGNED(128) hr_backlog {
    uint32_t joined;
    uint32_t left;
} hr_backlog;

typedef struct HR_ALIGNED(128) hr_state {
    hr_queue *queues;
    hr_slot *slots;
    hr_waiter *waiters;
    hr_request *requests;
    hr_store_state *stores;
    hr_counters *counters;
    hr_mailbox *mailbox;
    hr_failure *failures; /* one for each store that the context can have */
    char *staging;
    uint64_t staging_address; /* as the controller sees it */
    uint64_t
        page_list_address; /* of a list of all of staging's pages, which PRP lists point into */
    uint32_t queue_count;
    hr_modulus engine_queues;
    uint32_t engine_credits; /* of all the engine's queues */
    uint32_t slot_count;
    uint32_t request_count;
    uint32_t failure_count;
    uint32_t uncached_bytes; /* the most that one command reads past the cache */
    uint32_t staging_bytes[HR_STAGING_SIZES];
    uint32_t staging_count[HR_STAGING_SIZES];
    hr_bitmap free_slots[HR_STAGING_SIZES];
    hr_bitmap free_waiters;
    hr_bitmap free_requests;

    /* What threads update. */
    uint64_t HR_ALIGNED(128) looked; /* when a thread last read the mailbox */
    uint32_t tick;
    uint32_t aborted;
    uint32_t jammed; /* what timed-out commands have used up: staging sizes, the engine's rings */
    uint32_t deadlocked;       /* one more than `reset_epoch` when a deadlock was last found */
    uint32_t turn_completions; /* since every queue last had its turn; see timeouts.h */
    uint32_t reports;          /* how many failures have been written to the mailbox */
    uint32_t
        explained; /* HR_DEBUG: odd while a chain is printed, then twice `reset_epoch` plus two */
    uint32_t slow_until; /* the last tick at which a slow command may be what keeps a line pinned */
    hr_backlog backlogs[HR_SHORT_SIZES];
    uint32_t HR_ALIGNED(128) block_locks[HR_BLOCK_LOCK_WORDS]; /* see steps.h */
    uint32_t reporting[HR_MAX_STORES]; /* the `reported` that a thread has taken on writing */
} hr_state;

/* The ring entry of the command whose slot has that state. */
HR_INLINE hr_nvme_command *hr_slot_place(const hr_state *context, uint64_t state) {
    const hr_queue *queue = &context->queues[hr_slot_sent_to(state)];
    return &queue->commands[(uint32_t)(state >> HR_SLOT_POSITION_SHIFT) & (queue->depth - 1)];
}

#endif
