#include "cache/writes/rig.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    RIGS = 2,
    DEFAULT_LINES = 1024,
    TABLE_BYTES_PER_LINE = 20,
    CACHE_SLACK = 256,
    PINNED_BYTES = 8 << 20, /* Pinning the default would take most of a GPU run's time. */
    MAX_STEPS = 16384,
    BLOCK_THREADS = 64,
    NOT_RUN = 1,
    VERSION_SHIFT = 40,
    READ_PIECE = 777
};

int rig_set_up(void **state) {
    *state = calloc(RIGS, sizeof(rig));
    return *state ? 0 : -1;
}

int rig_tear_down(void **state) {
    for (int i = 0; i < RIGS; ++i)
        rig_stop((rig *)*state + i);
    free(*state);
    alarm(0);
    return 0;
}

hr_options rig_options(const plan *wanted) {
    hr_options options = test_options();
    uint64_t line_bytes = wanted->line_bytes ? wanted->line_bytes : LINE;
    uint64_t lines = wanted->lines ? wanted->lines : DEFAULT_LINES;
    options.cache_bytes = lines * (line_bytes + TABLE_BYTES_PER_LINE) + CACHE_SLACK;
    options.host_cache_bytes = wanted->options.host_cache_bytes;
    options.pinned_bytes = PINNED_BYTES + options.host_cache_bytes;
    options.policy = wanted->options.policy;
    options.timeout_ms = wanted->options.timeout_ms;
    options.queue_count = wanted->options.queue_count;
    options.queue_depth = wanted->options.queue_depth;
    if (wanted->options.cpu_threads)
        options.cpu_threads = wanted->options.cpu_threads;
    options.service = wanted->options.service ? wanted->options.service : options.service;
    return options;
}

static hr_context *create_context(const plan *wanted) {
    hr_options options = rig_options(wanted);
    hr_options next = options;
    hr_context *context = NULL;
    ++next.device;
    if (wanted->next_gpu && test_on_gpu() && hr_create(&next, &context) == 0)
        return context;
    return test_create(&options);
}

rig *rig_start(rig *self, plan wanted) {
    rig_stop(self);
    wanted.line_bytes = wanted.line_bytes ? wanted.line_bytes : LINE;
    wanted.flags = wanted.flags ? wanted.flags : HR_WRITE | HR_BUFFERED;
    wanted.steps += MAX_STEPS;
    self->plan = wanted;
    self->kernel = &run_steps;
    self->context = create_context(&wanted);
    self->path = wanted.path
                     ? wanted.path
                     : scratch_new_pattern_file(wanted.before + wanted.bytes + wanted.after);
    self->steps = rig_alloc(self, HR_MEMORY_PINNED, wanted.steps * sizeof(step) + 3 * wanted.bytes);
    self->source = (uint8_t *)(self->steps + wanted.steps);
    self->target = self->source + wanted.bytes;
    self->model = self->target + wanted.bytes;
    pattern_fill(self->model, wanted.before, wanted.bytes);
    rig_renew(self);
    assert_ok(rig_open(self, wanted.sim ? test_simulated(wanted.sim, self->path) : self->path,
                       wanted.flags));
    return self;
}

void rig_stop(rig *self) {
    if (self->started)
        rig_end(self);
    if (self->context)
        hr_drain(self->context, NULL);
    test_destroy(self->context);
    *self = (rig){0};
}

int rig_open(rig *self, const char *name, unsigned flags) {
    hr_store_options options = HR_STORE_OPTIONS_INIT;
    options.line_bytes = self->plan.line_bytes;
    options.offset = self->plan.before;
    options.length = self->plan.bytes;
    return hr_open(self->context, name, flags, &options, &self->store);
}

int rig_close(rig *self) {
    hr_store *store = self->store;
    self->store = NULL;
    return hr_close(store);
}

void *rig_alloc(rig *self, hr_memory kind, size_t bytes) {
    return test_buffer(self->context, kind, bytes);
}

hr_group *rig_group(rig *self, uint32_t capacity) {
    hr_group *group = NULL;
    assert_ok(hr_group_create(self->context, capacity, &group));
    return test_keep(self->context, group);
}

void rig_renew(rig *self) {
    pattern_fill(self->source, ++self->version << VERSION_SHIFT, self->plan.bytes);
}

step *rig_add_request(rig *self, call what, hr_operation operation, uint64_t offset,
                      uint64_t bytes) {
    bool writes = operation == HR_OP_WRITE || operation == HR_OP_WRITE_THROUGH;
    if (writes && self->plan.flags & HR_WRITE && offset + bytes <= self->plan.bytes)
        memcpy(self->model + offset, self->source + offset, bytes);
    assert_true(self->count < self->plan.steps);
    step *added = &self->steps[self->count++];
    *added = (step){.call = what,
                    .operation = operation,
                    .view = hr_view_of(self->store),
                    .range = {offset, bytes, (writes ? self->source : self->target) + offset},
                    .status = NOT_RUN};
    return added;
}

step *rig_add(rig *self, call what, uint64_t offset, uint64_t bytes) {
    return rig_add_request(self, what, what < CALL_READ ? HR_OP_WRITE : HR_OP_READ, offset, bytes);
}

void rig_add_all(rig *self, call what, uint64_t piece) {
    for (uint64_t offset = 0; offset < self->plan.bytes; offset += piece)
        rig_add(self, what, offset, hr_smaller(piece, self->plan.bytes - offset));
}

step_arguments rig_take(rig *self, uint64_t length) {
    step_arguments arguments = {self->steps + self->first, self->count - self->first, length};
    /* Steps stay where they are for a while, so that tests and later steps can look at them. */
    self->first = self->count = self->count > MAX_STEPS / 2 ? 0 : self->count;
    return arguments;
}

static int launch(const rig *self, void *stream) {
    uint64_t threads = (self->running.count + self->running.length - 1) / self->running.length;
    hr_grid grid = {(uint32_t)((threads + BLOCK_THREADS - 1) / BLOCK_THREADS),
                    (uint32_t)hr_smaller(threads, BLOCK_THREADS), stream};
    int status = hr_launch(self->context, self->kernel, grid, &self->running);
    return status ? status : hr_sync(self->context, stream);
}

int rig_run(rig *self, uint64_t length) {
    self->running = rig_take(self, length);
    return launch(self, NULL);
}

static int check_steps(const rig *self, int status) {
    for (uint64_t i = 0; !status && i < self->running.count; ++i)
        if (self->running.steps[i].status)
            status = hr_set_error(self->running.steps[i].status, "step %d failed", (int)i);
    return status;
}

int rig_run_all(rig *self, uint64_t length) {
    return check_steps(self, rig_run(self, length));
}

int rig_do(rig *self, call what, uint64_t offset, uint64_t bytes) {
    const step *only = rig_add(self, what, offset, bytes);
    int status = rig_run(self, IN_ORDER);
    assert_int_equal(only->status, status);
    return status;
}

static void *run_beside(void *argument) {
    rig *self = argument;
    self->status = launch(self, OWN_STREAM);
    return NULL;
}

void rig_begin(rig *self, uint64_t length) {
    self->running = rig_take(self, length);
    assert_int_equal(pthread_create(&self->thread, NULL, run_beside, self), 0);
    self->started = true;
}

int rig_end(rig *self) {
    pthread_join(self->thread, NULL);
    self->started = false;
    return check_steps(self, self->status);
}

gate *rig_begin_and_pause(rig *self, call pause, uint64_t offset, uint64_t bytes) {
    gate *place = rig_alloc(self, HR_MEMORY_PINNED, sizeof *place);
    rig_add(self, pause, offset, bytes)->gate = place;
    rig_begin(self, IN_ORDER);
    assert_soon(hr_host_load32(&place->reached, HR_ACQUIRE));
    return place;
}

void rig_resume(rig *self, gate *place) {
    hr_host_store32(&place->open, 1, HR_RELEASE);
    assert_ok(rig_end(self));
}

uint8_t *rig_read_file(const char *path, uint64_t offset, uint64_t bytes) {
    uint8_t *data = test_malloc(bytes + 1);
    read_file_range(path, offset, data, bytes);
    return data;
}

bool rig_file_has(const rig *self, uint64_t offset, uint64_t bytes) {
    uint8_t *data = rig_read_file(self->path, self->plan.before + offset, bytes);
    bool same = memcmp(data, self->model + offset, bytes) == 0;
    test_free(data);
    return same;
}

void assert_file(const rig *self) {
    uint64_t end = self->plan.before + self->plan.bytes;
    uint64_t length = end + self->plan.after;
    uint8_t *data = test_malloc(length + 1);
    assert_int_equal(read_file(self->path, data, length + 1), length);
    assert_pattern(data, 0, self->plan.before);
    assert_memory_equal(data + self->plan.before, self->model, self->plan.bytes);
    assert_pattern(data + end, end, self->plan.after);
    test_free(data);
}

void assert_reads(rig *self, call what) {
    memset(self->target, 0, self->plan.bytes);
    rig_add_all(self, what, READ_PIECE);
    assert_runs(self, 1);
    assert_memory_equal(self->target, self->model, self->plan.bytes);
}
