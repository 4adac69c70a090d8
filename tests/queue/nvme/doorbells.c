/* How device threads come by the doorbells, and when they must not. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cache/context.h"
#include "queue/nvme/bus.h"
#include "queue/nvme/rig.h"

static struct {
    const hr_device_operations *usual;
    uint32_t refusals;
    int error;
    uint32_t offered;
    void *first;
    void *last;
} gpu;

void __tsan_acquire(void *address) __attribute__((weak));

/* The test controller's registers are ordinary memory, whatever its bus says. */
static int register_doorbells(hr_device *device, void *pages, size_t bytes, bool is_io_memory,
                              void **seen) {
    assert_true(is_io_memory);
    assert_int_equal(((uintptr_t)pages | bytes) % hr_bus_page_bytes(), 0);
    assert_ptr_not_equal(pages, gpu.last);
    gpu.first = gpu.offered ? gpu.first : pages;
    gpu.last = pages;
    if (gpu.offered++ < gpu.refusals)
        return hr_set_error(-gpu.error, "the device refuses mapping %u", gpu.offered);
    int status = gpu.usual->register_doorbells(device, pages, bytes, false, seen);
    /* ThreadSanitizer pairs a release with an acquire by address, so there all use the first. */
    if (!status && __tsan_acquire)
        *seen = gpu.first;
    return status;
}

const uint32_t *refuse_doorbells(uint32_t count, int error) {
    static hr_device_operations operations;
    hr_device *device = &rig_context(NULL)->device;
    if (device->operations != &operations)
        gpu.usual = device->operations;
    operations = *gpu.usual;
    operations.register_doorbells = register_doorbells;
    device->operations = &operations;
    *device->address = '\0'; /* This machine's own IOMMU does not matter. */
    gpu.refusals = count;
    gpu.error = error;
    gpu.offered = 0;
    gpu.last = NULL;
    return &gpu.offered;
}

static int try_open(void) {
    hr_store *store = NULL;
    fake_drives[0].is_io_memory = true;
    int status = hr_open(rig_context(NULL), fake_name(0, 1, false), HR_READ, NULL, &store);
    return status ? status : hr_close(store);
}

static bool last_offer_is_mapped(void) {
    return msync(gpu.last, 1, MS_ASYNC) == 0;
}

/* This stride spreads the doorbells over several pages of 4 KiB. */
RIG_TEST(a_refused_mapping_gives_way_to_a_second) {
    fake_drives[1].stride_shift = 7;
    area *store = area_create(fake_name(1, 1, false), 4096, 0, 200ULL * KIB);
    fake_drives[1].is_io_memory = true;
    const uint32_t *offered = refuse_doorbells(1, EIO);
    rig_cover(area_open(store, HR_WRITE), WRITE_THROUGH, 9ULL * KIB, 0);
    assert_ok(rig_run());
    assert_int_equal(*offered, 2);
    assert_true(last_offer_is_mapped());
    area_close(store);
    assert_false(last_offer_is_mapped());
    rig_compare();
}

RIG_TEST(every_refusal_is_named) {
    const uint32_t *offered = refuse_doorbells(0, 0);
    assert_ok(try_open());
    assert_int_equal(*offered, 1);
    refuse_doorbells(1, EPERM);
    assert_fails(try_open(), -EPERM, "refuses mapping 1");
    refuse_doorbells(2, EIO);
    assert_fails(try_open(), -EIO, "refuses mapping 2");
    assert_false(last_offer_is_mapped());
    refuse_doorbells(1, EIO);
    fake_drives[0].second_mapping_error = EACCES;
    assert_fails(try_open(), -EACCES, "refuses mapping 1; the test controller has no second");
    assert_false(fake_drives[0].open);
}

/* `type` is what sysfs says of the GPU's IOMMU domain, or NULL if it has none. */
static int open_in_domain(const char *type) {
    static const char *const folders[] = {"",         "/sys",          "/bus",        "/pci",
                                          "/devices", "/0000:13:00.0", "/iommu_group"};
    char path[PATH_MAX] = "root";
    for (size_t i = 0; i < sizeof folders / sizeof *folders; ++i) {
        snprintf(path + strlen(path), sizeof path - strlen(path), "%s", folders[i]);
        mkdir(scratch_path(path), S_IRWXU);
    }
    snprintf(path + strlen(path), sizeof path - strlen(path), "/type");
    if (type)
        scratch_file(path, type, strlen(type));
    refuse_doorbells(0, 0);
    hr_device *device = &rig_context(NULL)->device;
    snprintf(device->address, sizeof device->address, "0000:13:00.0");
    setenv("HEADRACE_SYSTEM_ROOT", scratch_path("root"), 1);
    int status = try_open();
    unsetenv("HEADRACE_SYSTEM_ROOT");
    return status;
}

RIG_TEST(a_gpu_whose_addresses_are_translated_is_refused) {
    assert_ok(open_in_domain(NULL));
    assert_ok(open_in_domain("identity\n"));
    assert_fails(open_in_domain("DMA\n"), -ENOTSUP, "iommu=pt");
    assert_fails(open_in_domain("DMA-FQ\n"), -ENOTSUP, "the GPU at 0000:13:00.0");
    assert_int_equal(gpu.offered, 0);
}
