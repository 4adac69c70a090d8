/* The reasons not to take a drive from the driver that has it. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "headrace/headrace.h"
#include "nvme.h"

/* Whether `path`, as a file of /proc spells it, is /dev/`name` under any of its names. */
static bool is_device(const char *path, const char *name) {
    static const char folder[] = "/dev/";
    if (strncmp(path, folder, strlen(folder)))
        return false;
    if (strcmp(path + strlen(folder), name) == 0)
        return true;
    char full[PATH_MAX];
    struct stat one;
    struct stat other;
    return stat(system_path(full, "%s", path), &one) == 0 &&
           stat(system_path(full, "/dev/%s", name), &other) == 0 && one.st_rdev &&
           one.st_rdev == other.st_rdev && S_ISBLK(one.st_mode) == S_ISBLK(other.st_mode);
}

/* Gives the line's first `count` words, or "" for those that it lacks. */
static void split(char *line, const char **words, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const char *word = strtok_r(NULL, " \t\n", &line);
        words[i] = word ? word : "";
    }
}

/* Btrfs and its like have device numbers of their own, so the source counts too. */
static int check_mount(char *line, const char *name) {
    enum {
        NUMBER = 2,
        PLACE = 4,
        SOURCE = 2 /* after the separator, which is word 0 */
    };
    char number[NVME_NAME_BYTES];
    const char *after[SOURCE + 1] = {"", "", ""};
    const char *before[PLACE + 1];
    char *separator = strstr(line, " - ");
    if (separator)
        split(separator, after, SOURCE + 1);
    split(line, before, PLACE + 1);
    system_line(number, "/sys/class/block/%s/dev", name);
    if ((*number && strcmp(before[NUMBER], number) == 0) || is_device(after[SOURCE], name))
        return hr_set_error(-EBUSY, "%s is mounted at %s", name, before[PLACE]);
    return 0;
}

static int check_swap(char *line, const char *name) {
    const char *device = NULL;
    split(line, &device, 1);
    return is_device(device, name) ? hr_set_error(-EBUSY, "%s is in use as swap", name) : 0;
}

/* A kernel without swap has no list of it. */
static int check_lines(const char *file, const char *name, int (*check)(char *, const char *)) {
    char path[PATH_MAX];
    FILE *stream = fopen(system_path(path, "%s", file), "re");
    if (!stream)
        return errno == ENOENT && check == check_swap
                   ? 0
                   : hr_set_error(-errno, "cannot read %s: %s", path, strerror(errno));
    char *line = NULL;
    size_t room = 0;
    int status = 0;
    while (!status && getline(&line, &room, stream) > 0)
        status = check(line, name);
    free(line);
    fclose(stream);
    return status;
}

static int check_holders(const char *name) {
    glob_t holders = system_glob("/sys/class/block/%s/holders/*", name);
    int status = 0;
    if (holders.gl_pathc) {
        char mapped[NVME_NAME_BYTES];
        const char *holder = last_part(holders.gl_pathv[0]);
        if (*system_line(mapped, "/sys/class/block/%s/dm/name", holder))
            status = hr_set_error(-EBUSY, "%s is held by the LVM or device-mapper volume %s", name,
                                  mapped);
        else
            status = hr_set_error(-EBUSY, "%s is held by %s%s", name,
                                  strncmp(holder, "md", 2) ? "" : "the RAID array ", holder);
    }
    globfree(&holders);
    return status;
}

static int check_loops(const char *name) {
    glob_t loops = system_glob("/sys/class/block/loop*");
    int status = 0;
    for (size_t i = 0; !status && i < loops.gl_pathc; ++i) {
        char backing[NVME_NAME_BYTES];
        const char *loop = last_part(loops.gl_pathv[i]);
        if (is_device(system_line(backing, "/sys/class/block/%s/loop/backing_file", loop), name))
            status = hr_set_error(-EBUSY, "%s is held by %s", name, loop);
    }
    globfree(&loops);
    return status;
}

/* The name of the drive's device that `path` is, or NULL. A namespace has a character device too:
 * ng0n1 beside nvme0n1. */
static const char *device_of(const nvme_drive *drive, const char *path) {
    for (size_t i = 0; i < drive->disk_count; ++i) {
        char generic[NVME_NAME_BYTES];
        const char *name = drive->disks[i].name;
        snprintf(generic, sizeof generic, "ng%s", name + strlen("nvme"));
        if (is_device(path, name) || is_device(path, generic))
            return name;
    }
    return *drive->controller && is_device(path, drive->controller) ? drive->controller : NULL;
}

/* Finds a process that has open one of the drive's devices, or else the VFIO group `node`. */
static int check_processes(const nvme_drive *drive, const char *node) {
    char prefix[PATH_MAX];
    size_t skip = strlen(system_path(prefix, "/proc/"));
    glob_t descriptors = system_glob("/proc/[0-9]*/fd/*");
    int status = 0;
    for (size_t i = 0; !status && i < descriptors.gl_pathc; ++i) {
        char target[PATH_MAX];
        ssize_t length = readlink(descriptors.gl_pathv[i], target, sizeof target - 1);
        target[length > 0 ? length : 0] = '\0';
        const char *name = !node ? device_of(drive, target) : is_device(target, node) ? node : NULL;
        long process = strtol(descriptors.gl_pathv[i] + skip, NULL, 10);
        char command[NVME_NAME_BYTES];
        if (name && process != getpid())
            status = hr_set_error(-EBUSY, "%s is open in process %ld (%s)", name, process,
                                  system_line(command, "/proc/%ld/comm", process));
    }
    globfree(&descriptors);
    return status;
}

int nvme_check_unused(const nvme_drive *drive) {
    int status = 0;
    for (size_t i = 0; !status && i < drive->disk_count; ++i) {
        const char *name = drive->disks[i].name;
        if (!(status = check_lines("/proc/self/mountinfo", name, check_mount)) &&
            !(status = check_lines("/proc/swaps", name, check_swap)) &&
            !(status = check_holders(name)))
            status = check_loops(name);
    }
    return status || !*drive->controller ? status : check_processes(drive, NULL);
}

int nvme_check_group(const nvme_drive *drive) {
    if (!*drive->group)
        return hr_set_error(-ENODEV, "it is not behind an IOMMU: turn on VT-d or AMD-Vi in the "
                                     "firmware, and on Intel boot with intel_iommu=on");
    glob_t members = system_glob("/sys/bus/pci/devices/%s/iommu_group/devices/*", drive->address);
    int status = 0;
    for (size_t i = 0; !status && i < members.gl_pathc; ++i) {
        char driver[NVME_NAME_BYTES];
        const char *member = last_part(members.gl_pathv[i]);
        system_link(driver, "/sys/bus/pci/devices/%s/driver", member);
        if (strcmp(member, drive->address) && *driver && !strstr(driver, "vfio") &&
            strcmp(driver, "pcieport") && strcmp(driver, "pci-stub"))
            status = hr_set_error(-EBUSY,
                                  "it shares IOMMU group %s with %s, which %s drives; try another "
                                  "slot",
                                  drive->group, member, driver);
    }
    globfree(&members);
    return status;
}

/* A group can be opened only once, which also shows processes that /proc does not. */
int nvme_check_closed(const nvme_drive *drive) {
    char node[2 * NVME_NAME_BYTES];
    char path[PATH_MAX];
    snprintf(node, sizeof node, "vfio/%s", drive->group);
    int status = check_processes(drive, node);
    if (status)
        return status;
    int descriptor = open(system_path(path, "/dev/%s", node), O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return errno == EBUSY ? hr_set_error(-EBUSY, "%s is open in another process", node) : 0;
    close(descriptor);
    return 0;
}
