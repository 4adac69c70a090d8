/* Simulated members in memory, named "mem://N", that can misbehave and lose power. A block is never
 * changed once it exists, so an image of all the disks is only a copy of their pointers. */
#ifndef TESTS_VOLUME_DISKS_H
#define TESTS_VOLUME_DISKS_H

#include "backend/volume/drives.h"

enum {
    DISKS = 12,
    MAX_DISK_BLOCKS = 4096
};

/* NULL is a block of zeros. */
typedef struct disk_image {
    const uint8_t *blocks[DISKS][MAX_DISK_BLOCKS];
} disk_image;

typedef struct disk {
    uint32_t blocks;
    atomic_bool unplugged; /* It cannot be opened, and if it is open, everything fails. */
    atomic_bool hung;      /* Operations wait for disks_release(), and ignore aborts. */
    atomic_int write_error;
    atomic_int cut_off;     /* Everything fails with this, but disks_release() lands the writes. */
    atomic_int writes_left; /* if above 0, before it unplugs itself */
    atomic_int shortage_in; /* if above 0, operations up to one that gives -ENOMEM */
    atomic_int lease_shortage_in; /* the same for the lease's, which that does not count */
    bool lease_is_unflushed;
    _Atomic uint64_t bad_block;   /* unreadable until it is written; 0 for none */
    _Atomic uint64_t blocks_read; /* These two count from disks_reset(). */
    _Atomic uint64_t blocks_written;
} disk;

extern disk disks[DISKS];
extern const char *const disk_names[DISKS];

/* While set, they also answer copy(), as files in the page cache do. It counts those that succeed.
 */
extern atomic_bool disks_cached;
extern _Atomic uint64_t disks_copies;

/* While set, it is called before each operation, on the thread that starts it. */
extern void (*disks_hook)(const hr_io *io);

/* Empties them, and makes them well-behaved and that large. */
void disks_reset(uint32_t blocks);

hr_member_opener disk_open;

/* Runs the operations that disks have held. Reads fill their buffers with rubbish. */
void disks_release(void);

/* Unplugs the disks in the mask, and plugs the others in. */
void disks_unplug(uint32_t mask);

/* From then on, writes to blocks from `first` to before `end` are lost, on every disk. */
void disks_ignore(uint64_t first, uint64_t end);

void disks_save(disk_image *image);
void disks_restore(const disk_image *image, uint32_t mask);

/* A copy of a block, which takes its place, for the caller to change. */
uint8_t *disk_edit(uint32_t number, uint64_t block);
const uint8_t *disk_block(uint32_t number, uint64_t block);

/* Blocks made after a mark can be freed, once no image that is still needed has them. */
size_t disks_mark(void);
void disks_free_since(size_t mark);

/* Marks every claim on the disks released, so that the next writer need not wait out its term. */
void disks_release_leases(void);

/* The same for a mask of journals. */
void disks_release_journals(uint64_t journals);

/* A record of every write and flush, in order. */
typedef struct disk_history {
    disk_image start;
    struct disk_event {
        uint32_t disk;
        uint32_t block;
        const uint8_t *data; /* NULL for a flush */
    } * events;
    size_t count;
} disk_history;

/* Starts the history afresh, and records into it. NULL stops recording. */
void disks_record(disk_history *history);
size_t disks_recorded(void);

/* The event of a history's `index`th flush. Its end counts as one too. */
size_t disks_flush_moment(const disk_history *history, size_t index);
size_t disks_count_flushes(const disk_history *history);

/* Gives the disks what they could hold if the power had failed before the event `moment`. Each
 * write that no flush of its disk had covered is kept, dropped or torn, as `seed` decides. */
void disks_cut_power(const disk_history *history, size_t moment, uint64_t seed);

/* The same, and then disks_release_leases(). */
void disks_crash(const disk_history *history, size_t moment, uint64_t seed);

#endif
