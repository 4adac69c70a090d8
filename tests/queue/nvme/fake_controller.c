/* The test controller's registers, queues and commands. */
#include "queue/nvme/fake_controller.h"

#include <nvme/types.h>
#include <string.h>

#include "support/pattern.h"

enum {
    PAGE = HR_NVME_PAGE_BYTES,
    VERSION = 0x10400,
    READY = 1 << NVME_CSTS_RDY_SHIFT,
    FATAL = 1 << NVME_CSTS_CFS_SHIFT,
    SHUT_DOWN = NVME_CSTS_SHST_CMPLT << NVME_CSTS_SHST_SHIFT,
    COMMANDS_PER_STEP = 8
};

static uint32_t *word(const fake_controller *self, size_t offset) {
    return (uint32_t *)(self->bus.registers + offset);
}

static uint32_t get(const fake_controller *self, size_t offset) {
    return hr_host_load32(word(self, offset), HR_ACQUIRE);
}

static void set(const fake_controller *self, size_t offset, uint32_t value) {
    hr_host_store32(word(self, offset), value, HR_RELEASE);
}

static uint64_t get64(const fake_controller *self, size_t offset) {
    return (uint64_t)get(self, offset + sizeof(uint32_t)) << 32 | get(self, offset);
}

static size_t doorbell(const fake_controller *self, uint32_t number) {
    return FAKE_DOORBELLS + (number * sizeof(uint32_t) << self->drive->stride_shift);
}

static void drop_everything(fake_controller *self, uint32_t status) {
    self->enabled = false;
    self->pending_count = 0;
    self->drive->holding = 0;
    memset(self->pairs, 0, sizeof self->pairs);
    for (uint32_t i = 0; i < 2 * FAKE_MAX_PAIRS; ++i)
        set(self, doorbell(self, i), 0);
    set(self, NVME_REG_CSTS, status);
}

void fake_power_on(fake_controller *self) {
    const fake_drive *drive = self->drive;
    uint64_t capabilities = (drive->depth - 1) | 1ULL << NVME_CAP_TO_SHIFT |
                            (uint64_t)drive->stride_shift << NVME_CAP_DSTRD_SHIFT |
                            (uint64_t)NVME_CAP_CSS_NVM << NVME_CAP_CSS_SHIFT |
                            (uint64_t)drive->page_shift << NVME_CAP_MPSMIN_SHIFT;
    set(self, NVME_REG_CAP, (uint32_t)capabilities);
    set(self, NVME_REG_CAP + sizeof(uint32_t), (uint32_t)(capabilities >> 32));
    set(self, NVME_REG_VS, VERSION);
    set(self, NVME_REG_CC, 0);
    drop_everything(self, 0);
}

static void follow_settings(fake_controller *self) {
    fake_drive *drive = self->drive;
    uint32_t settings = get(self, NVME_REG_CC);
    bool wedged = drive->holding && drive->trouble >= FAKE_HOLDS_UNTIL_BUS_RESET;
    uint32_t fatal = drive->stays_fatal ? get(self, NVME_REG_CSTS) & FATAL : 0;
    if (NVME_CC_EN(settings) && !self->enabled) {
        self->enabled = true;
        self->settings = settings;
        self->pairs[0] = (fake_pair){get64(self, NVME_REG_ASQ), get64(self, NVME_REG_ACQ),
                                     (get(self, NVME_REG_AQA) & UINT16_MAX) + 1, 0, 0};
        set(self, NVME_REG_CSTS, READY | fatal);
    } else if (!NVME_CC_EN(settings) && self->enabled && !wedged) {
        if ((settings | 1U << NVME_CC_EN_SHIFT) != self->settings)
            fake_violation(self, "settings that changed before the controller was disabled");
        ++drive->resets;
        drop_everything(self, fatal);
    } else if (NVME_CC_SHN(settings) && get(self, NVME_REG_CSTS) == READY) {
        if (self->pairs[1].commands || self->pairs[1].completions)
            fake_violation(self, "a shutdown with queues that were not deleted");
        ++drive->shutdowns;
        set(self, NVME_REG_CSTS, READY | SHUT_DOWN);
    }
}

/* Follows the command's PRP entries. Returns whether the data went to the device's memory. */
static bool transfer(fake_controller *self, const hr_nvme_command *entry, uint8_t *data,
                     size_t bytes, bool to_host) {
    uint64_t address = entry->prp1;
    bool listed = address % PAGE + bytes > 2ULL * PAGE;
    bool to_device = false;
    for (uint64_t list = entry->prp2; bytes; list += sizeof address) {
        size_t part = hr_smaller(bytes, PAGE - address % PAGE);
        if (to_host)
            to_device = fake_write(self, address, data, part);
        else
            fake_read(self, data, address, part);
        data += part;
        bytes -= part;
        address = list;
        if (bytes && listed)
            fake_read(self, &address, list, sizeof address);
        /* A controller would take such an entry for the address of a further list. */
        if (bytes > PAGE && (list + sizeof address) % PAGE == 0)
            fake_violation(self, "a PRP list that runs past its page");
        if (entry->prp1 % sizeof(uint32_t) || (bytes && address % PAGE))
            fake_violation(self, "a misaligned PRP entry");
    }
    return to_device;
}

static uint32_t identify(fake_controller *self, const hr_nvme_command *entry) {
    const fake_drive *drive = self->drive;
    union {
        struct nvme_id_ctrl controller;
        struct nvme_id_ns space;
        uint32_t list[PAGE / sizeof(uint32_t)];
    } page;
    memset(&page, 0, sizeof page);
    uint32_t index = entry->namespace_id - 1;
    if (entry->first_block == NVME_IDENTIFY_CNS_CTRL) {
        memcpy(page.controller.mn, "a test controller  ", sizeof "a test controller  ");
        page.controller.mdts = (uint8_t)drive->transfer_shift;
        page.controller.nn = FAKE_NAMESPACES + 1; /* The last is inactive. */
    } else if (entry->first_block == NVME_IDENTIFY_CNS_NS_ACTIVE_LIST) {
        for (uint32_t id = entry->namespace_id + 1; id <= FAKE_NAMESPACES; ++id)
            page.list[id - entry->namespace_id - 1] = id;
    } else if (entry->first_block != NVME_IDENTIFY_CNS_NS) {
        return NVME_SC_INVALID_FIELD;
    } else if (index < FAKE_NAMESPACES) {
        page.space.nsze = FAKE_NAMESPACE_BYTES >> drive->block_shifts[index];
        page.space.nlbaf = page.space.flbas = 1;
        page.space.lbaf[1].ds = (uint8_t)drive->block_shifts[index];
        page.space.lbaf[1].ms = (uint16_t)drive->metadata_bytes;
        page.space.nsattr = drive->write_protected;
    }
    transfer(self, entry, (uint8_t *)&page, sizeof page, true);
    return 0;
}

/* Dropped commands get no completion, which the specification allows. */
static void abort_matching(fake_controller *self, uint32_t pair, uint32_t id, bool all) {
    for (uint32_t i = self->pending_count; i--;) {
        fake_command *command = &self->pending[i];
        if (command->pair != pair || (!all && command->entry.header >> HR_NVME_ID_SHIFT != id))
            continue;
        self->drive->holding -= command->held;
        command->held = false;
        command->aborted = true;
        if (all)
            *command = self->pending[--self->pending_count];
    }
}

static uint32_t manage_queue(fake_controller *self, const hr_nvme_command *entry, uint32_t opcode) {
    uint32_t id = entry->first_block & UINT16_MAX;
    uint32_t depth = ((uint32_t)entry->first_block >> 16) + 1;
    fake_pair *pair = &self->pairs[id % FAKE_MAX_PAIRS];
    if (!id || id > self->drive->pair_count || depth > self->drive->depth || entry->prp1 % PAGE) {
        fake_violation(self, "a queue beyond the controller's limits");
    } else if (opcode == nvme_admin_create_cq) {
        if (pair->completions || get(self, doorbell(self, 2 * id)) ||
            get(self, doorbell(self, 2 * id + 1)))
            fake_violation(self, "a doorbell that was rung before its queue existed");
        *pair = (fake_pair){.completions = entry->prp1, .depth = depth};
    } else if (opcode == nvme_admin_create_sq) {
        pair->commands = entry->prp1;
    } else if (opcode == nvme_admin_delete_sq) {
        pair->commands = 0;
        abort_matching(self, id, 0, true);
    } else {
        *pair = (fake_pair){0};
        set(self, doorbell(self, 2 * id), 0);
        set(self, doorbell(self, 2 * id + 1), 0);
    }
    return 0;
}

static uint32_t administer(fake_controller *self, const hr_nvme_command *entry, uint64_t *result) {
    uint32_t opcode = entry->header & HR_NVME_OPCODE_MASK;
    if (opcode == nvme_admin_identify)
        return identify(self, entry);
    if (opcode == nvme_admin_set_features) {
        *result = (self->drive->pair_count - 1) * 0x10001ULL;
    } else if (opcode == nvme_admin_abort_cmd) {
        ++self->drive->aborts;
        *result = self->drive->trouble != FAKE_HOLDS_UNTIL_ABORT;
        if (!*result)
            abort_matching(self, entry->first_block & UINT16_MAX,
                           (uint32_t)entry->first_block >> 16, false);
    } else {
        return manage_queue(self, entry, opcode);
    }
    return 0;
}

/* Returns the status. `*to_device` says where data went, if any came this way. */
static uint32_t move_data(fake_controller *self, fake_command *command, int *to_device) {
    fake_drive *drive = self->drive;
    const hr_nvme_command *entry = &command->entry;
    uint32_t opcode = entry->header & HR_NVME_OPCODE_MASK;
    uint32_t index = entry->namespace_id - 1;
    drive->flushes += opcode == HR_NVME_FLUSH;
    if (index < FAKE_NAMESPACES && opcode == HR_NVME_FLUSH)
        return atomic_exchange(&drive->flush_failure, 0);
    uint32_t shift = drive->block_shifts[index % FAKE_NAMESPACES];
    uint64_t start = entry->first_block << shift;
    uint64_t bytes = (entry->more_blocks + 1ULL) << shift;
    if (index >= FAKE_NAMESPACES || opcode > HR_NVME_READ || start + bytes > FAKE_NAMESPACE_BYTES ||
        (drive->transfer_shift && bytes > (uint64_t)PAGE << drive->transfer_shift)) {
        fake_violation(self, "a command beyond the controller's limits");
        return NVME_SC_INVALID_FIELD;
    }
    fake_trouble trouble =
        !index && drive->troubled_byte - start < bytes ? drive->trouble : FAKE_HEALTHY;
    if (trouble == FAKE_FAILS)
        return drive->failure;
    if (trouble == FAKE_CRASHES)
        set(self, NVME_REG_CSTS, READY | FATAL);
    command->held = trouble != FAKE_HEALTHY;
    drive->holding += command->held && trouble != FAKE_CRASHES;
    if (command->held)
        return 0;
    bool peer = transfer(self, entry, drive->media[index] + start, bytes, opcode == HR_NVME_READ);
    drive->peer_reads += peer;
    /* The test read's first half puts its data on the host, and the host checks it. */
    *to_device = opcode == HR_NVME_READ && entry->header >> HR_NVME_ID_SHIFT ? peer : -1;
    return 0;
}

/* Returns false if the command must wait. */
static bool execute(fake_controller *self, fake_command *command) {
    fake_command copy = *command; /* An admin command may reorder the list. */
    uint32_t id = copy.pair;
    fake_pair *pair = &self->pairs[id];
    if (command->held || (pair->posted + 1) % pair->depth == get(self, doorbell(self, 2 * id + 1)))
        return false;
    hr_nvme_completion done = {.submission_head = (uint16_t)pair->head, .queue_id = (uint16_t)id};
    int to_device = -1;
    uint32_t status = copy.aborted ? NVME_SC_ABORT_REQ
                      : id         ? move_data(self, command, &to_device)
                                   : 0;
    if (command->held)
        return false;
    *command = self->pending[--self->pending_count];
    if (!id)
        status = administer(self, &copy.entry, &done.result);
    uint64_t place = pair->completions + pair->posted % pair->depth * sizeof done;
    done.outcome = copy.entry.header >> HR_NVME_ID_SHIFT | status << HR_NVME_STATUS_SHIFT |
                   (pair->posted / pair->depth % 2 ? 0 : HR_NVME_PHASE);
    ++pair->posted;
    size_t before = offsetof(hr_nvme_completion, outcome);
    fake_write(self, place, &done, before);
    if (fake_write(self, place + before, &done.outcome, sizeof done.outcome) != to_device &&
        to_device >= 0)
        fake_violation(self, "a completion that could overtake its data");
    return true;
}

static bool fetch(fake_controller *self, uint32_t id) {
    fake_pair *pair = &self->pairs[id];
    uint32_t tail = pair->commands ? get(self, doorbell(self, 2 * id)) : pair->head;
    bool fetched = tail != pair->head;
    if (fetched && tail >= pair->depth) {
        fake_violation(self, "a doorbell beyond its ring");
        return false;
    }
    for (; pair->head != tail && self->pending_count < FAKE_MAX_PENDING;
         pair->head = (pair->head + 1) % pair->depth) {
        fake_command *command = &self->pending[self->pending_count++];
        *command = (fake_command){.pair = id};
        fake_read(self, &command->entry, pair->commands + pair->head * sizeof command->entry,
                  sizeof command->entry);
    }
    return fetched;
}

bool fake_step(fake_controller *self) {
    follow_settings(self);
    bool worked = false;
    for (uint32_t id = 0; id <= self->drive->pair_count && get(self, NVME_REG_CSTS) == READY; ++id)
        worked |= fetch(self, id);
    uint32_t done = 0;
    uint64_t first = pattern_word(self->dice++) >> 32;
    for (uint32_t i = 0;
         i < self->pending_count && done < COMMANDS_PER_STEP && get(self, NVME_REG_CSTS) == READY;
         ++i)
        done += execute(self, &self->pending[(first + i) % self->pending_count]);
    return worked || done;
}
