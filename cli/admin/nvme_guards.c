/* The reasons not to take a drive from the driver that has it. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/admin/nvme.h"
#include "headrace/headrace.h"

/* The kind and number of the device that `path` leads to, or 0. A stalled file server is not asked
 * about a file that is open. */
static uint64_t node_at(const char *path) {
    struct statx found;
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &found) ||
        !(S_ISBLK(found.stx_mode) || S_ISCHR(found.stx_mode)))
        return 0;
    return ((uint64_t)found.stx_rdev_major << 32 | found.stx_rdev_minor) << 1 |
           S_ISBLK(found.stx_mode);
}

/* Whether `path`, as the kernel's files spell it, or else `node`, is /dev/`name`. A device may have
 * other names anywhere, as in a container. */
static bool is_node(const char *path, uint64_t node, const char *name) {
    static const char folder[] = "/dev/";
    char full[PATH_MAX];
    return (strncmp(path, folder, strlen(folder)) == 0 &&
            strcmp(path + strlen(folder), name) == 0) ||
           (node && node == node_at(sysfs_path(full, "/dev/%s", name)));
}

static bool is_device(const char *path, const char *name) {
    char full[PATH_MAX];
    return is_node(path, *path == '/' ? node_at(sysfs_path(full, "%s", path)) : 0, name);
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
    sysfs_read(number, "/sys/class/block/%s/dev", name);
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
    FILE *stream = fopen(sysfs_path(path, "%s", file), "re");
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
    glob_t holders = sysfs_glob("/sys/class/block/%s/holders/*", name);
    int status = 0;
    if (holders.gl_pathc) {
        char mapped[NVME_NAME_BYTES];
        const char *holder = last_part(holders.gl_pathv[0]);
        if (*sysfs_read(mapped, "/sys/class/block/%s/dm/name", holder))
            status = hr_set_error(-EBUSY, "%s is held by the LVM or device-mapper volume %s", name,
                                  mapped);
        else
            status = hr_set_error(-EBUSY, "%s is held by %s%s", name,
                                  strncmp(holder, "md", 2) ? "" : "the RAID array ", holder);
    }
    globfree(&holders);
    return status;
}

/* Whether a file, if there is one, holds a path of the device. */
static bool names_device(const char *folder, const char *file, const char *name) {
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s/%s", folder, file);
    FILE *stream = fopen(text, "re");
    if (!stream)
        return false;
    bool found = fgets(text, sizeof text, stream);
    fclose(stream);
    text[strcspn(text, "\n")] = '\0';
    return found && is_device(text, name);
}

/* These users make no claim, so they leave no holder, and an exclusive open succeeds. */
static int check_borrowers(const char *name) {
    static const struct {
        const char *folders;
        const char *file;
        const char *kind;
    } borrowers[] = {{"/sys/class/block/loop*", "loop/backing_file", ""},
                     {"/sys/kernel/config/nvmet/subsystems/*/namespaces/*", "device_path",
                      "the kernel's NVMe target, as namespace "}};
    int status = 0;
    for (size_t kind = 0; !status && kind < sizeof borrowers / sizeof *borrowers; ++kind) {
        glob_t found = sysfs_glob("%s", borrowers[kind].folders);
        for (size_t i = 0; !status && i < found.gl_pathc; ++i)
            if (names_device(found.gl_pathv[i], borrowers[kind].file, name))
                status = hr_set_error(-EBUSY, "%s is held by %s%s", name, borrowers[kind].kind,
                                      last_part(found.gl_pathv[i]));
        globfree(&found);
    }
    return status;
}

/* The name of the drive's device that `path` or `node` is, or NULL. A namespace has a character
 * device too: ng0n1 beside nvme0n1. */
static const char *device_of(const nvme_drive *drive, const char *path, uint64_t node) {
    for (size_t i = 0; i < drive->disk_count; ++i) {
        char generic[NVME_NAME_BYTES];
        const char *name = drive->disks[i].name;
        snprintf(generic, sizeof generic, "ng%s", name + strlen("nvme"));
        if (is_node(path, node, name) || is_node(path, node, generic))
            return name;
    }
    return *drive->controller && is_node(path, node, drive->controller) ? drive->controller : NULL;
}

/* Finds a process whose `folder` of links has one of the drive's devices, or else the VFIO `group`.
 */
static int check_links(const nvme_drive *drive, const char *group, const char *folder) {
    char prefix[PATH_MAX];
    size_t skip = strlen(sysfs_path(prefix, "/proc/"));
    glob_t links = sysfs_glob("/proc/[0-9]*/%s/*", folder);
    int status = 0;
    for (size_t i = 0; !status && i < links.gl_pathc; ++i) {
        char target[PATH_MAX];
        ssize_t length = readlink(links.gl_pathv[i], target, sizeof target - 1);
        target[length > 0 ? length : 0] = '\0';
        uint64_t node = node_at(links.gl_pathv[i]);
        const char *name = !group                         ? device_of(drive, target, node)
                           : is_node(target, node, group) ? group
                                                          : NULL;
        long process = strtol(links.gl_pathv[i] + skip, NULL, 10);
        char command[NVME_NAME_BYTES];
        if (name && process != getpid())
            status = hr_set_error(-EBUSY, "%s is open in process %ld (%s)", name, process,
                                  sysfs_read(command, "/proc/%ld/comm", process));
    }
    globfree(&links);
    return status;
}

/* A mapping outlives its descriptor. */
static int check_processes(const nvme_drive *drive) {
    int status = check_links(drive, NULL, "fd");
    return status ? status : check_links(drive, NULL, "map_files");
}

int nvme_check_unused(const nvme_drive *drive) {
    int status = 0;
    for (size_t i = 0; !status && i < drive->disk_count; ++i) {
        const char *name = drive->disks[i].name;
        if (!(status = check_lines("/proc/self/mountinfo", name, check_mount)) &&
            !(status = check_lines("/proc/swaps", name, check_swap)) &&
            !(status = check_holders(name)))
            status = check_borrowers(name);
    }
    return status || !*drive->controller ? status : check_processes(drive);
}

int nvme_check_group(const nvme_drive *drive) {
    if (!*drive->group)
        return hr_set_error(-ENODEV, "it is not behind an IOMMU: turn on VT-d or AMD-Vi in the "
                                     "firmware, and on Intel boot with intel_iommu=on");
    glob_t members = sysfs_glob("/sys/bus/pci/devices/%s/iommu_group/devices/*", drive->address);
    int status = 0;
    for (size_t i = 0; !status && i < members.gl_pathc; ++i) {
        char driver[NVME_NAME_BYTES];
        const char *member = last_part(members.gl_pathv[i]);
        sysfs_link(driver, "/sys/bus/pci/devices/%s/driver", member);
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
    int status = check_links(drive, node, "fd");
    if (status)
        return status;
    int descriptor = open(sysfs_path(path, "/dev/%s", node), O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return errno == EBUSY ? hr_set_error(-EBUSY, "%s is open in another process", node) : 0;
    close(descriptor);
    return 0;
}
