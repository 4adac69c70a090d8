#include <ctype.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"

enum {
    NVIDIA = 0x10DE,
    DISPLAY_CLASS = 0x03,
    CLASS_SHIFT = 16,
    REGIONS = 6,
    MEMORY_REGION = 0x200,
    MEBIBYTE = 1 << 20,
    SMALL_BAR1 = 256 * MEBIBYTE,
    CUDA_MAJOR = 1000,
    CUDA_MINOR = 10,
    ADDRESS_BYTES = 32
};

static bool is_gpu(const sysfs_node *device) {
    int64_t kind = sysfs_number(device, "class");
    return sysfs_number(device, "vendor") == NVIDIA && kind > 0 &&
           kind >> CLASS_SHIFT == DISPLAY_CLASS;
}

/* CUDA numbers GPUs in an order of its own, so only the driver knows which the context's is. */
static void ask_driver(int number, char *address, int *cuda_version) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        return;
    int (*get_device)(int *, int) = NULL;
    int (*get_address)(char *, int, int) = NULL;
    int (*get_version)(int *) = NULL;
    *(void **)&get_device = dlsym(driver, "cuDeviceGet");
    *(void **)&get_address = dlsym(driver, "cuDeviceGetPCIBusId");
    *(void **)&get_version = dlsym(driver, "cuDriverGetVersion");
    int device = 0;
    if (get_version)
        get_version(cuda_version);
    if (number >= 0 && get_device && get_address && get_device(&device, number) == 0)
        get_address(address, ADDRESS_BYTES, device);
    for (; *address; ++address)
        *address = (char)tolower((unsigned char)*address);
    dlclose(driver);
}

static void examine_driver(report *found, int cuda_version) {
    sysfs_node module = sysfs_find("/sys/module/nvidia");
    sysfs_node process = sysfs_find("/proc/driver/nvidia");
    sysfs_line version = sysfs_text(&module, "version");
    sysfs_line banner = sysfs_text(&process, "version");
    const char *word = strstr(banner.text, "  "); /* The version stands between double spaces. */
    if (!*version.text && word)
        snprintf(version.text, sizeof version.text, "%.*s", (int)strcspn(word + 2, " "), word + 2);
    char cuda[ADDRESS_BYTES] = "";
    if (cuda_version)
        snprintf(cuda, sizeof cuda, "%d.%d", cuda_version / CUDA_MAJOR,
                 cuda_version % CUDA_MAJOR / CUDA_MINOR);
    report_topic(found, "driver", "Driver", "%s%s%s",
                 *version.text ? version.text
                 : *cuda       ? "of unknown version"
                               : "none is loaded",
                 *cuda ? ", for CUDA " : "", cuda);
    report_text(found, "version", version.text);
    report_text(found, "cuda", cuda);
}

/* It is the second region of memory, which is the third line where the first has 64 bits. */
static int64_t bar1_bytes(const sysfs_node *gpu) {
    FILE *regions = sysfs_open(gpu, "resource");
    int64_t bytes = -1;
    sysfs_line line;
    for (int i = 0, seen = 0; regions && i < REGIONS && fgets(line.text, sizeof line.text, regions);
         ++i) {
        char *rest = line.text;
        uint64_t start = strtoull(rest, &rest, 0);
        uint64_t end = strtoull(rest, &rest, 0);
        if (strtoull(rest, NULL, 0) & MEMORY_REGION && end > start && ++seen == 2)
            bytes = (int64_t)(end - start + 1);
    }
    if (regions)
        fclose(regions);
    return bytes;
}

static void examine_bar1(examination *exam) {
    int64_t bytes = bar1_bytes(&exam->gpu);
    if (bytes < 0)
        report_topic(&exam->found, "bar1", "BAR1", "unknown");
    else
        report_topic(&exam->found, "bar1", "BAR1", "%" PRId64 " MiB", bytes / MEBIBYTE);
    report_number(&exam->found, "bytes", bytes);
    if (bytes > 0 && bytes <= SMALL_BAR1)
        report_advice(&exam->found,
                      "BAR1 is small, and a drive can reach only that much GPU memory "
                      "by DMA. Switch on resizable BAR in the firmware.");
}

static int64_t link_generation(const sysfs_node *device, const char *name) {
    static const double gigatransfers[] = {2.5, 5, 8, 16, 32, 64, 128};
    double speed = strtod(sysfs_text(device, name).text, NULL);
    int64_t generation = -1;
    for (size_t i = 0; i < sizeof gigatransfers / sizeof *gigatransfers; ++i)
        generation = speed >= gigatransfers[i] ? (int64_t)i + 1 : generation;
    return generation;
}

static void examine_link(examination *exam) {
    report *found = &exam->found;
    int64_t generation = link_generation(&exam->gpu, "current_link_speed");
    int64_t best = link_generation(&exam->gpu, "max_link_speed");
    int64_t lanes = sysfs_number(&exam->gpu, "current_link_width");
    int64_t maximum = sysfs_number(&exam->gpu, "max_link_width");
    bool known = generation > 0 && best > 0 && lanes > 0 && maximum > 0;
    if (known)
        report_topic(found, "link", "PCIe link",
                     "generation %" PRId64 " x%" PRId64 "; the GPU can do generation %" PRId64
                     " x%" PRId64,
                     generation, lanes, best, maximum);
    else
        report_topic(found, "link", "PCIe link", "unknown");
    report_number(found, "generation", generation);
    report_number(found, "lanes", known ? lanes : -1);
    report_number(found, "best_generation", best);
    report_number(found, "most_lanes", known ? maximum : -1);
    if (known && lanes < maximum)
        report_advice(found,
                      "The GPU has %" PRId64 " of its %" PRId64 " lanes. Move it to a wider slot.",
                      lanes, maximum);
    if (known && generation < best)
        report_advice(found,
                      "The link is slower than the GPU allows. An idle GPU slows it down, so look "
                      "again under load; if it stays so, the slot is the limit.");
}

void examine_gpu(examination *exam) {
    report *found = &exam->found;
    int number = hr_device_of(exam->context);
    char address[ADDRESS_BYTES] = "";
    int cuda_version = 0;
    ask_driver(number, address, &cuda_version);
    sysfs_node bus = sysfs_find("/sys/bus/pci/devices");
    exam->gpu = *address ? sysfs_below(&bus, address) : sysfs_first(&bus, is_gpu);
    const char *place = *address ? address : sysfs_name(&exam->gpu);
    const char *name = hr_device_name(exam->context);
    if (number >= 0)
        report_topic(found, "gpu", "GPU", "%s%s%s", name, *place ? ", at " : "", place);
    else
        report_topic(found, "gpu", "GPU", "%s%s; the device is the %s",
                     *place ? "not in use, at " : "none", place, name);
    report_flag(found, "in_use", number >= 0);
    report_text(found, "device", name);
    report_text(found, "address", place);
    if (number < 0 && *place)
        report_advice(found,
                      "The GPU at %s is not in use. It needs NVIDIA's driver, a build of "
                      "Headrace with CUDA, and no --device cpu.",
                      place);
    examine_driver(found, cuda_version);
    examine_bar1(exam);
    examine_link(exam);
}
