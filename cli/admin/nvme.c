/* headrace nvme, with its list and identify */
#include "cli/admin/nvme.h"

#include <inttypes.h>
#include <stdlib.h>

#include "apps/common/commands.h"
#include "apps/common/job.h"
#include "headrace/nvme.h"

static const double BYTES_PER_GIBIBYTE = 1 << 30;

static const char *state_of(const nvme_drive *drive) {
    if (nvme_is_bound(drive, "vfio-pci"))
        return nvme_check_group(drive) || nvme_check_closed(drive) ? hr_last_error() : "ready";
    return nvme_check_unused(drive) || nvme_check_group(drive) ? hr_last_error() : "not in use";
}

static int list_drive(const nvme_drive *drive, void *argument) {
    ++*(size_t *)argument;
    printf("%s  %-8s  %s%s%s\n", drive->address, *drive->driver ? drive->driver : "none",
           drive->model, *drive->model ? "  " : "", state_of(drive));
    for (size_t i = 0; i < drive->disk_count; ++i)
        printf("  %-12s  %.2f GiB\n", drive->disks[i].name,
               (double)drive->disks[i].bytes / BYTES_PER_GIBIBYTE);
    return 0;
}

static int list_main(int argc, char **argv) {
    const command_spec command = {
        .name = "headrace nvme list",
        .usage = "",
        .about = "Lists each NVMe drive's PCI address, driver and disks, and what is using it.\n"
                 "It does not touch the drives. Only root sees other users' processes.",
        .options = (const option_spec[]){{0}}};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    size_t count = 0;
    if (!(status = nvme_each_drive(list_drive, &count)) && !count)
        printf("This machine has no NVMe drive on its PCI bus.\n");
    return job_report(status) ? EXIT_FAILURE : EXIT_SUCCESS;
}

typedef struct identity {
    const char *address;
    hr_nvme_info info;
    bool printed;
} identity;

static void print_controller(identity *drive) {
    const hr_nvme_info *info = &drive->info;
    if (drive->printed)
        return;
    drive->printed = true;
    printf("model:     %s\nserial:    %s\nfirmware:  %s\nversion:   NVMe %u.%u\n", info->model,
           info->serial, info->firmware, info->version >> 16, info->version >> 8 & UINT8_MAX);
    printf("queues:    %u of up to %u entries, with doorbells %u B apart\n", info->queue_count,
           info->queue_depth, info->doorbell_stride);
    if (info->largest_transfer)
        printf("transfers: up to %" PRIu64 " KiB\n", info->largest_transfer >> 10);
    else
        printf("transfers: of any size\n");
    printf("cache:     %s\n",
           info->write_cache ? "volatile, so writes need a flush" : "none that is volatile");
}

static void print_namespace(void *argument, const hr_nvme_namespace_info *space) {
    identity *drive = argument;
    print_controller(drive);
    printf("nvme://%s/%u: ", drive->address, space->id);
    if (*space->refusal)
        printf("cannot be used: %s\n", space->refusal);
    else
        printf("%" PRIu64 " bytes (%.2f GiB) in blocks of %u%s\n", space->bytes,
               (double)space->bytes / BYTES_PER_GIBIBYTE, space->block_bytes,
               space->write_protected ? ", write-protected" : "");
}

static int identify_drive(const nvme_drive *found, void *argument) {
    (void)argument;
    identity drive = {.address = found->address};
    int status =
        hr_nvme_identify(drive.address, &drive.info, sizeof drive.info, print_namespace, &drive);
    if (!status)
        print_controller(&drive);
    return status;
}

int nvme_drive_command(const char *name, const char *about,
                       int (*visit)(const nvme_drive *drive, void *argument), int argc,
                       char **argv) {
    const char *address = NULL;
    const command_spec command = {.name = name,
                                  .usage = "PCI-ADDRESS",
                                  .about = about,
                                  .options = (const option_spec[]){{0}},
                                  .operands = &address,
                                  .min_operands = 1,
                                  .max_operands = 1};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    return job_report(nvme_with_drive(address, visit, NULL)) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int identify_main(int argc, char **argv) {
    return nvme_drive_command(
        "headrace nvme identify",
        "Starts a bound drive with Headrace's own driver, and prints its limits and its\n"
        "namespaces. It writes nothing to the drive.",
        identify_drive, argc, argv);
}

int nvme_main(int argc, char **argv) {
    static const subcommand commands[] = {
        {"list", "show the drives, and what is using them", list_main},
        {"identify", "show a bound drive's limits and namespaces", identify_main},
        {"bind", "take a spare drive from the kernel's driver", nvme_bind_main},
        {"unbind", "give it back", nvme_unbind_main},
        {0}};
    return commands_dispatch("headrace nvme",
                             "Manages the NVMe drives that kernels drive directly, as nvme:// "
                             "stores.",
                             commands, argc, argv);
}
