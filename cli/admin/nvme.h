/* What the parts of `headrace nvme` share. Calls that return int set hr_last_error(). */
#ifndef CLI_ADMIN_NVME_H
#define CLI_ADMIN_NVME_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "cli/admin/sysfs.h"

enum {
    NVME_NAME_BYTES = SYSFS_NAME_BYTES
};

int nvme_main(int argc, char **argv);
int nvme_bind_main(int argc, char **argv);
int nvme_unbind_main(int argc, char **argv);

/* ---- nvme_drives.c -------------------------------------------------------------------------- */

/* A namespace or a partition, as the kernel's driver offers it. */
typedef struct nvme_disk {
    char name[NVME_NAME_BYTES];
    uint64_t bytes;
    bool is_partition;
} nvme_disk;

typedef struct nvme_drive {
    char address[NVME_NAME_BYTES];
    char driver[NVME_NAME_BYTES]; /* "" for none, as are those below */
    char group[NVME_NAME_BYTES];
    char controller[NVME_NAME_BYTES]; /* such as "nvme0" */
    char model[NVME_NAME_BYTES];
    nvme_disk *disks;
    size_t disk_count;
} nvme_drive;

/* Calls `visit` for each drive, until it returns other than 0, and returns that. */
int nvme_each_drive(int (*visit)(const nvme_drive *drive, void *argument), void *argument);

/* The same for the one drive at `address`, whose domain may be left out. */
int nvme_with_drive(const char *address, int (*visit)(const nvme_drive *drive, void *argument),
                    void *argument);

static inline bool nvme_is_bound(const nvme_drive *drive, const char *driver) {
    return strcmp(drive->driver, driver) == 0;
}

/* ---- nvme_guards.c -------------------------------------------------------------------------- */

/* -EBUSY, with who, if the system or a process is using the drive through the kernel's driver. */
int nvme_check_unused(const nvme_drive *drive);

/* -ENODEV or -EBUSY, with why, unless VFIO could have the drive. */
int nvme_check_group(const nvme_drive *drive);

/* -EBUSY if a process has the drive open through VFIO. */
int nvme_check_closed(const nvme_drive *drive);

/* ---- nvme_contents.c ------------------------------------------------------------------------ */

/* What a disk holds, such as "an XFS file system", or NULL if both its ends are blank. */
const char *nvme_contents(int descriptor, uint64_t bytes);

/* ---- nvme.c --------------------------------------------------------------------------------- */

/* Runs a command whose only argument is a drive's address. Returns the exit status. */
int nvme_drive_command(const char *name, const char *about,
                       int (*visit)(const nvme_drive *drive, void *argument), int argc,
                       char **argv);

#endif
