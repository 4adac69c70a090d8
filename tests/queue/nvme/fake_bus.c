/* The test controller's place on the bus: its thread, its IOMMU, and windows on GPU memory. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "queue/nvme/fake_controller.h"
#include "queue/nvme/media.h"

enum {
    REGISTER_BYTES = 128 << 10,
    MAX_WINDOWS = 8,
    IDLE_TURNS = 200, /* before it starts to sleep */
    SLEEP_TIME = 100 * HR_MICROSECOND,
    NAMES = 4
};

fake_drive fake_drives[FAKE_DRIVES];
bool fake_mirrors = true;
static const char domain[] = "fa4e:00:0";

void fake_restore(void) {
    for (fake_drive *drive = fake_drives; drive < fake_drives + FAKE_DRIVES; ++drive) {
        assert_false(drive->open);
        for (uint32_t i = 0; i < FAKE_NAMESPACES; ++i)
            if (drive->media[i])
                munmap(drive->media[i], FAKE_NAMESPACE_BYTES);
        *drive = drive == fake_drives
                     ? (fake_drive){{9, 12}, .transfer_shift = 3, .pair_count = 3, .depth = 1024}
                     : (fake_drive){{12, 9}, .pair_count = 63, .depth = 100, .stride_shift = 4};
        for (uint32_t i = 0; i < FAKE_NAMESPACES; ++i) {
            drive->media[i] = mmap(NULL, FAKE_NAMESPACE_BYTES, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            assert_ptr_not_equal(drive->media[i], MAP_FAILED);
        }
    }
}

const char *fake_name(uint32_t drive, uint32_t namespace_id, bool peer_to_peer) {
    static char names[NAMES][64];
    static uint32_t next;
    char *name = names[next++ % NAMES];
    snprintf(name, sizeof *names, "nvme://%s%u.0/%u%s", domain, drive, namespace_id,
             peer_to_peer ? "?p2p" : "");
    return name;
}

bool fake_is_name(const char *name) {
    return strstr(name, domain) != NULL;
}

/* ---- Windows ----------------------------------------------------------------------------------
 * On a GPU, a window is host memory that mirrors what the controller writes through it. */

static struct window {
    char *start;
    char *memory;
    size_t bytes;
} windows[MAX_WINDOWS];
static pthread_mutex_t window_lock = PTHREAD_MUTEX_INITIALIZER;

static int expose(hr_device *device, void *memory, size_t bytes, void **start) {
    bool mirrored = device->number != HR_DEVICE_CPU;
    *start = mirrored
                 ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                 : memory;
    assert_ptr_not_equal(*start, MAP_FAILED);
    pthread_mutex_lock(&window_lock);
    struct window *window = windows;
    while (window < windows + MAX_WINDOWS - 1 && window->start)
        ++window;
    *window = (struct window){*start, memory, bytes};
    pthread_mutex_unlock(&window_lock);
    return 0;
}

static void conceal(hr_device *device, void *start, size_t bytes) {
    pthread_mutex_lock(&window_lock);
    struct window *window = windows;
    while (window < windows + MAX_WINDOWS - 1 && window->start != start)
        ++window;
    *window = (struct window){0};
    pthread_mutex_unlock(&window_lock);
    if (device->number != HR_DEVICE_CPU)
        munmap(start, bytes);
}

int __real_hr_device_open(int number, uint32_t cpu_threads, hr_device *device);
int __wrap_hr_device_open(int number, uint32_t cpu_threads, hr_device *device);

int __wrap_hr_device_open(int number, uint32_t cpu_threads, hr_device *device) {
    static hr_device_operations operations[2];
    int status = __real_hr_device_open(number, cpu_threads, device);
    if (status || !fake_mirrors || media_real_names())
        return status;
    hr_device_operations *ours = &operations[device->number != HR_DEVICE_CPU];
    if (!ours->expose) {
        *ours = *device->operations;
        ours->expose = expose;
        ours->conceal = conceal;
    }
    device->operations = ours;
    return 0;
}

/* The device's memory behind a place in a window, or NULL. */
static char *behind_window(const char *place) {
    char *memory = NULL;
    pthread_mutex_lock(&window_lock);
    for (const struct window *window = windows; window < windows + MAX_WINDOWS; ++window)
        if ((uintptr_t)place - (uintptr_t)window->start < window->bytes)
            memory = window->memory + (place - window->start);
    pthread_mutex_unlock(&window_lock);
    return memory;
}

/* ---- DMA ------------------------------------------------------------------------------------ */

void fake_violation(fake_controller *self, const char *what) {
    if (atomic_fetch_add(&self->drive->violations, 1) == 0)
        fprintf(stderr, "the test controller found %s\n", what);
}

static char *translate(fake_controller *self, uint64_t address, size_t bytes) {
    for (const fake_mapping *at = self->mappings; at < self->mappings + FAKE_MAX_MAPPINGS; ++at)
        if (address >= at->address && address + bytes <= at->address + at->bytes)
            return at->memory + (address - at->address);
    fake_violation(self, "an address that is not mapped");
    return NULL;
}

void fake_read(fake_controller *self, void *to, uint64_t address, size_t bytes) {
    const char *from = translate(self, address, bytes);
    if (from)
        memcpy(to, from, bytes);
    else
        memset(to, 0, bytes);
}

/* A lone word is a completion's last, and releases all that came before it. */
bool fake_write(fake_controller *self, uint64_t address, const void *from, size_t bytes) {
    char *to = translate(self, address, bytes);
    char *memory = to ? behind_window(to) : NULL;
    bool is_data = bytes > sizeof(hr_nvme_completion);
    if (!to || (memory && is_data && self->drive->loses_peer_writes))
        return memory != NULL;
    if (memory && memory != to &&
        self->copier.operations->copy(&self->copier, memory, from, bytes, self->copier.side_stream))
        fake_violation(self, hr_last_error());
    if (bytes == sizeof(uint32_t))
        hr_host_store32((uint32_t *)to, *(const uint32_t *)from, HR_RELEASE);
    else
        memcpy(to, from, bytes);
    return memory != NULL;
}

/* ---- The bus -------------------------------------------------------------------------------- */

static fake_controller *enter(hr_bus *bus) {
    fake_controller *self = (fake_controller *)bus;
    atomic_fetch_add(&self->callers, 1);
    pthread_mutex_lock(&self->lock);
    atomic_fetch_sub(&self->callers, 1);
    return self;
}

static int map(hr_bus *bus, void *memory, uint64_t address, size_t bytes) {
    fake_controller *self = enter(bus);
    if (((uintptr_t)memory | address | bytes) % hr_bus_page_bytes() || (address + bytes) >> 39)
        fake_violation(self, "a mapping that an IOMMU would refuse");
    fake_mapping *unused = self->mappings;
    for (fake_mapping *at = self->mappings; at < self->mappings + FAKE_MAX_MAPPINGS; ++at) {
        if (address < at->address + at->bytes && at->address < address + bytes)
            fake_violation(self, "mappings that overlap");
        unused = at->bytes ? unused : at;
    }
    *unused = (fake_mapping){memory, address, bytes};
    pthread_mutex_unlock(&self->lock);
    return 0;
}

static void unmap(hr_bus *bus, uint64_t address, size_t bytes) {
    fake_controller *self = enter(bus);
    for (fake_mapping *at = self->mappings; at < self->mappings + FAKE_MAX_MAPPINGS; ++at)
        if (at->address - address < bytes)
            *at = (fake_mapping){0};
    pthread_mutex_unlock(&self->lock);
}

static int reset(hr_bus *bus) {
    fake_controller *self = enter(bus);
    ++self->drive->bus_resets;
    if (self->drive->trouble != FAKE_HOLDS_FOR_GOOD)
        fake_power_on(self);
    pthread_mutex_unlock(&self->lock);
    return 0;
}

static void isolate(hr_bus *bus) {
    fake_controller *self = enter(bus);
    self->isolated = true;
    pthread_mutex_unlock(&self->lock);
}

static void close_bus(hr_bus *bus) {
    fake_controller *self = enter(bus);
    self->stopping = true;
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    pthread_mutex_destroy(&self->lock);
    self->copier.operations->close(&self->copier);
    self->drive->holding = 0;
    self->drive->open = false;
    munmap(bus->registers, REGISTER_BYTES);
    free(self);
}

/* With an old size of 0, mremap() maps shared pages a second time. */
static int map_registers(hr_bus *bus, size_t offset, size_t bytes, void **pages) {
    int refusal = ((fake_controller *)bus)->drive->second_mapping_error;
    if (refusal)
        return hr_set_error(-refusal, "the test controller has no second mapping");
    void *place = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *pages = mremap(bus->registers + offset, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place);
    assert_ptr_not_equal(*pages, MAP_FAILED);
    return 0;
}

static void *run(void *argument) {
    fake_controller *self = argument;
    for (uint32_t idle = 0;;) {
        pthread_mutex_lock(&self->lock);
        bool stopping = self->stopping;
        idle = !stopping && !self->isolated && fake_step(self) ? 0 : idle + 1;
        pthread_mutex_unlock(&self->lock);
        if (stopping)
            return NULL;
        if (idle > IDLE_TURNS || self->callers)
            hr_sleep(SLEEP_TIME);
        else if (idle)
            sched_yield();
    }
}

int __real_hr_vfio_open(const char *address, hr_bus **bus);
int __wrap_hr_vfio_open(const char *address, hr_bus **bus);

int __wrap_hr_vfio_open(const char *address, hr_bus **bus) {
    static const hr_bus_operations operations = {map,     unmap,     reset,
                                                 isolate, close_bus, map_registers};
    if (!fake_is_name(address))
        return __real_hr_vfio_open(address, bus);
    fake_drive *drive = &fake_drives[(address[strlen(domain)] - '0') % FAKE_DRIVES];
    /* A reset clears every doorbell, and no sanitizer sees a write past the end of a mapping. */
    assert_true(FAKE_DOORBELLS + (sizeof(uint32_t) * 2 * FAKE_MAX_PAIRS << drive->stride_shift) <=
                REGISTER_BYTES);
    if (atomic_exchange(&drive->open, true))
        return hr_set_error(-EBUSY, "another process or context has the drive open");
    fake_controller *self = calloc(1, sizeof *self);
    char *registers = mmap(NULL, REGISTER_BYTES, PROT_READ | PROT_WRITE,
                           (drive->is_io_memory ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS, -1, 0);
    if (!self || registers == MAP_FAILED)
        abort();
    self->bus = (hr_bus){&operations, registers, REGISTER_BYTES, drive->is_io_memory};
    self->drive = drive;
    assert_ok(hr_device_open(test_options().device, 1, &self->copier));
    pthread_mutex_init(&self->lock, NULL);
    fake_power_on(self);
    assert_int_equal(pthread_create(&self->thread, NULL, run, self), 0);
    *bus = &self->bus;
    return 0;
}
