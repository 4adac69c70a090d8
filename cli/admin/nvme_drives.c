/* Finding NVMe drives, and the disks that the kernel makes of them. */
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "cli/admin/nvme.h"
#include "headrace/headrace.h"

enum {
    SECTOR_BYTES = 512
};

static int add_disk(nvme_drive *drive, const char *name, bool is_partition) {
    nvme_disk *disks = realloc(drive->disks, (drive->disk_count + 1) * sizeof *disks);
    if (!disks)
        return hr_set_error(-ENOMEM, "out of memory");
    char sectors[NVME_NAME_BYTES];
    drive->disks = disks;
    nvme_disk *disk = &disks[drive->disk_count++];
    snprintf(disk->name, sizeof disk->name, "%s", name);
    disk->bytes =
        strtoull(sysfs_read(sectors, "/sys/class/block/%s/size", name), NULL, 10) * SECTOR_BYTES;
    disk->is_partition = is_partition;
    return 0;
}

/* Under multipath, a controller has hidden paths such as nvme0c1n2, which lead to nvme0n2. */
static int add_namespace(nvme_drive *drive, const char *path_name) {
    char name[NVME_NAME_BYTES];
    const char *controller = strchr(path_name, 'c');
    const char *rest = controller ? strchr(controller, 'n') : NULL;
    snprintf(name, sizeof name, "%.*s%s",
             rest ? (int)(controller - path_name) : NVME_NAME_BYTES - 1, path_name,
             rest ? rest : "");
    int status = add_disk(drive, name, false);
    glob_t partitions = sysfs_glob("/sys/class/block/%sp[0-9]*", name);
    for (size_t i = 0; !status && i < partitions.gl_pathc; ++i)
        status = add_disk(drive, last_part(partitions.gl_pathv[i]), true);
    globfree(&partitions);
    return status;
}

static int examine(nvme_drive *drive) {
    const char *address = drive->address;
    sysfs_link(drive->driver, "/sys/bus/pci/devices/%s/driver", address);
    sysfs_link(drive->group, "/sys/bus/pci/devices/%s/iommu_group", address);
    glob_t found = sysfs_glob("/sys/bus/pci/devices/%s/nvme/nvme*", address);
    if (found.gl_pathc)
        snprintf(drive->controller, sizeof drive->controller, "%s", last_part(found.gl_pathv[0]));
    globfree(&found);
    sysfs_read(drive->model, "/sys/bus/pci/devices/%s/nvme/%s/model", address, drive->controller);
    found = sysfs_glob("/sys/bus/pci/devices/%s/nvme/nvme*/nvme[0-9]*", address);
    int status = 0;
    for (size_t i = 0; !status && i < found.gl_pathc; ++i)
        status = add_namespace(drive, last_part(found.gl_pathv[i]));
    globfree(&found);
    return status;
}

int nvme_each_drive(int (*visit)(const nvme_drive *drive, void *argument), void *argument) {
    glob_t functions = sysfs_glob("/sys/bus/pci/devices/*");
    int status = 0;
    for (size_t i = 0; !status && i < functions.gl_pathc; ++i) {
        nvme_drive drive = {0};
        char kind[NVME_NAME_BYTES];
        snprintf(drive.address, sizeof drive.address, "%s", last_part(functions.gl_pathv[i]));
        if (strcmp(sysfs_read(kind, "/sys/bus/pci/devices/%s/class", drive.address), "0x010802"))
            continue;
        status = examine(&drive);
        status = status ? status : visit(&drive, argument);
        free(drive.disks);
    }
    globfree(&functions);
    return status;
}

typedef struct search {
    const char *address;
    int (*visit)(const nvme_drive *drive, void *argument);
    void *argument;
    bool found;
} search;

static int visit_match(const nvme_drive *drive, void *argument) {
    static const char usual_domain[] = "0000:";
    search *wanted = argument;
    size_t skip =
        strncmp(drive->address, usual_domain, strlen(usual_domain)) ? 0 : strlen(usual_domain);
    if (strcasecmp(drive->address, wanted->address) &&
        strcasecmp(drive->address + skip, wanted->address))
        return 0;
    wanted->found = true;
    return wanted->visit(drive, wanted->argument);
}

int nvme_with_drive(const char *address, int (*visit)(const nvme_drive *drive, void *argument),
                    void *argument) {
    search wanted = {address, visit, argument, false};
    int status = nvme_each_drive(visit_match, &wanted);
    if (!status && !wanted.found)
        return hr_set_error(-ENODEV,
                            "there is no NVMe drive at the PCI address '%s'; see 'headrace nvme "
                            "list'",
                            address);
    return status;
}
