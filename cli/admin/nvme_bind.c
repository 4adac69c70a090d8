/* headrace nvme bind and unbind */
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "apps/common/job.h"
#include "cli/admin/nvme.h"
#include "headrace/headrace.h"

typedef struct binding {
    bool yes;
    const char *user;
    uid_t owner;
    int *claims; /* a descriptor for each disk, or -1 */
} binding;

static int refusal(int status, const char *verb, const nvme_drive *drive) {
    return status ? hr_set_error(status, "cannot %s %s: %s", verb, drive->address, hr_last_error())
                  : 0;
}

/* With no override, the kernel picks the usual driver. */
static int hand_over(const nvme_drive *drive, const char *override) {
    char driver[NVME_NAME_BYTES];
    const char *address = drive->address;
    int status = sysfs_write(override, "/sys/bus/pci/devices/%s/driver_override", address);
    if (!status && *sysfs_link(driver, "/sys/bus/pci/devices/%s/driver", address))
        status = sysfs_write(address, "/sys/bus/pci/devices/%s/driver/unbind", address);
    return status ? status : sysfs_write(address, "/sys/bus/pci/drivers_probe");
}

static int expect_driver(const nvme_drive *drive, const char *wanted) {
    char driver[NVME_NAME_BYTES];
    if (strcmp(sysfs_link(driver, "/sys/bus/pci/devices/%s/driver", drive->address), wanted))
        return hr_set_error(-EIO, "the %s driver did not take it; see dmesg", wanted);
    return 0;
}

/* An exclusive open fails for users that this process cannot see, such as a container's mount. It
 * also keeps out new ones while the user makes up their mind. */
static int claim_disks(const nvme_drive *drive, binding *request) {
    for (size_t i = 0; i < drive->disk_count; ++i) {
        char path[PATH_MAX];
        const nvme_disk *disk = &drive->disks[i];
        if (disk->is_partition || !disk->bytes)
            continue;
        request->claims[i] =
            open(sysfs_path(path, "/dev/%s", disk->name), O_RDONLY | O_EXCL | O_CLOEXEC);
        if (request->claims[i] < 0 && errno == EBUSY)
            return hr_set_error(-EBUSY, "%s is held by the kernel or another process", disk->name);
        if (request->claims[i] < 0)
            return hr_set_error(-errno, "cannot examine %s: %s%s", path, strerror(errno),
                                errno == EACCES ? "; that takes root" : "");
    }
    return 0;
}

static int ask(const char *warning) {
    char answer[NVME_NAME_BYTES] = "";
    if (!isatty(STDIN_FILENO))
        return hr_set_error(-ECANCELED, "%s; pass --yes to take it all the same", warning);
    fprintf(stderr, "%s.\nWriting to the drive will destroy that. Take it? [y/N] ", warning);
    if (fgets(answer, sizeof answer, stdin) &&
        (!strcasecmp(answer, "y\n") || !strcasecmp(answer, "yes\n")))
        return 0;
    return hr_set_error(-ECANCELED, "the answer was not yes");
}

static int confirm(const nvme_drive *drive, const binding *request) {
    char warning[PATH_MAX] = "";
    if (!drive->disk_count)
        return ask("the kernel shows no disk on it, so it may hold anything");
    for (size_t i = 0; i < drive->disk_count; ++i) {
        const nvme_disk *disk = &drive->disks[i];
        const char *contents =
            disk->is_partition ? NULL : nvme_contents(request->claims[i], disk->bytes);
        size_t used = strlen(warning);
        if (contents)
            snprintf(warning + used, sizeof warning - used, "%s%s holds %s", used ? ", " : "",
                     disk->name, contents);
    }
    return *warning ? ask(warning) : 0;
}

static int check_free(const nvme_drive *drive) {
    char path[PATH_MAX];
    if (*drive->driver && !nvme_is_bound(drive, "nvme"))
        return hr_set_error(-EBUSY, "the %s driver has it", drive->driver);
    int status = nvme_check_unused(drive);
    if (status || (status = nvme_check_group(drive)))
        return status;
    if (access(sysfs_path(path, "/sys/bus/pci/drivers/vfio-pci"), F_OK))
        return hr_set_error(-ENODEV, "the vfio-pci driver is not loaded: run 'modprobe vfio-pci'");
    return 0;
}

static int take(const nvme_drive *drive, binding *request) {
    int status = check_free(drive);
    if (status || (status = claim_disks(drive, request)))
        return status;
    if (!request->yes &&
        ((status = confirm(drive, request)) || (status = nvme_check_unused(drive))))
        return status;
    if ((status = hand_over(drive, "vfio-pci")) || (status = expect_driver(drive, "vfio-pci"))) {
        char cause[PATH_MAX];
        snprintf(cause, sizeof cause, "%s", hr_last_error());
        if (expect_driver(drive, "nvme"))
            hand_over(drive, "\n");
        sysfs_write("\n", "/sys/bus/pci/devices/%s/driver_override", drive->address);
        hr_set_error(status, "%s", cause);
    }
    return status;
}

static int bind_drive(const nvme_drive *drive, void *argument) {
    binding *request = argument;
    request->claims = calloc(drive->disk_count + 1, sizeof *request->claims);
    if (!request->claims)
        return hr_set_error(-ENOMEM, "out of memory");
    for (size_t i = 0; i < drive->disk_count; ++i)
        request->claims[i] = -1;
    int status = nvme_is_bound(drive, "vfio-pci") ? 0 : take(drive, request);
    for (size_t i = 0; i < drive->disk_count; ++i)
        if (request->claims[i] >= 0)
            close(request->claims[i]);
    free(request->claims);
    if (status)
        return refusal(status, "bind", drive);

    char node[PATH_MAX];
    sysfs_path(node, "/dev/vfio/%s", drive->group);
    if (request->user && chown(node, request->owner, (gid_t)-1))
        return hr_set_error(-errno, "%s is bound, but %s cannot be given to %s: %s", drive->address,
                            node, request->user, strerror(errno));
    printf("%s is bound to vfio-pci. Open it as nvme://%s/NAMESPACE.\n", drive->address,
           drive->address);
    return 0;
}

static int find_owner(binding *request) {
    const struct passwd *account = getpwnam(request->user);
    char *end = NULL;
    unsigned long number = strtoul(request->user, &end, 10);
    if (!account && (*end || end == request->user || number >= (uid_t)-1))
        return hr_set_error(-ENOENT, "there is no user named '%s'", request->user);
    request->owner = account ? account->pw_uid : (uid_t)number;
    return 0;
}

int nvme_bind_main(int argc, char **argv) {
    const char *address = NULL;
    binding request = {0};
    const option_spec options[] = {{.name = "yes",
                                    .letter = 'y',
                                    .flag = &request.yes,
                                    .help = "take a drive that holds data without asking"},
                                   {.name = "user",
                                    .text = &request.user,
                                    .placeholder = "NAME",
                                    .help = "let this user open the drive (default: only root)"},
                                   {0}};
    const command_spec command = {
        .name = "headrace nvme bind",
        .usage = "[OPTIONS] PCI-ADDRESS",
        .about =
            "Takes a whole drive from the kernel's driver and gives it to vfio-pci, until\n"
            "'headrace nvme unbind' or the next boot. It refuses a drive that is in use, asks\n"
            "about one that is not blank, and changes no data. It takes root.",
        .options = options,
        .operands = &address,
        .min_operands = 1,
        .max_operands = 1};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    if (!(status = request.user ? find_owner(&request) : 0))
        status = nvme_with_drive(address, bind_drive, &request);
    return job_report(status) ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* The kernel would wait without end for a process that has the drive open. */
static int unbind_drive(const nvme_drive *drive, void *argument) {
    (void)argument;
    int status = 0;
    if (nvme_is_bound(drive, "vfio-pci"))
        status = nvme_check_closed(drive);
    else if (*drive->driver && !nvme_is_bound(drive, "nvme"))
        status = hr_set_error(-EBUSY, "the %s driver has it", drive->driver);
    if (!status && !nvme_is_bound(drive, "nvme") && !(status = hand_over(drive, "\n")))
        status = expect_driver(drive, "nvme");
    if (!status)
        printf("%s is bound to the kernel's nvme driver.\n", drive->address);
    return refusal(status, "unbind", drive);
}

int nvme_unbind_main(int argc, char **argv) {
    return nvme_drive_command(
        "headrace nvme unbind",
        "Gives a drive back to the kernel's driver, unless it is open. It takes root.",
        unbind_drive, argc, argv);
}
