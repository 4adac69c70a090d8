/* headrace doctor. Each part looks at one side of the machine, and adds its topics and advice to a
 * report, which is then printed as text or as JSON. What cannot be read is reported as unknown. */
#ifndef CLI_DOCTOR_DOCTOR_H
#define CLI_DOCTOR_DOCTOR_H

#include <sys/stat.h>

#include "cli/admin/sysfs.h"
#include "cli/doctor/report.h"
#include "headrace/headrace.h"

typedef struct examination {
    report found;
    hr_context *context;
    sysfs_node gpu;   /* on the PCI bus */
    sysfs_node drive; /* the same */
    bool drive_is_nvme;
    bool drive_is_bound; /* for an nvme:// store */
} examination;

int doctor_main(int argc, char **argv);

/* gpu.c: the GPU, its driver, BAR1 and link. Sets `gpu`. */
void examine_gpu(examination *exam);

/* route.c: finds the drive behind a file or a store's name; then the route and the IOMMU. */
void find_drive(examination *exam, const char *name);
void examine_route(examination *exam);

/* nvme.c: the drives, and what an nvme:// name lacks. Sets `drive_is_bound`. */
bool names_a_drive(const char *name);
void examine_nvme(examination *exam, const char *name);

#endif
