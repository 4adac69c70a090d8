/* What a controller says of itself and of its namespaces. */
#include <nvme/types.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "queue/nvme/controller.h"

HR_STATIC_ASSERT(sizeof(struct nvme_id_ctrl) == HR_NVME_PAGE_BYTES);
HR_STATIC_ASSERT(sizeof(struct nvme_id_ns) == HR_NVME_PAGE_BYTES);

enum {
    VERSION_1_1 = 0x10100, /* lists active namespaces */
    VERSION_1_3 = 0x10300, /* has namespace descriptors */
    SMALLEST_BLOCK_SHIFT = 9,
    LARGEST_BLOCK_SHIFT = 16,
    MIN_SHUTDOWN_SECONDS = 5,
    MAX_SHUTDOWN_SECONDS = 60,
    LIST_ENTRIES = HR_NVME_PAGE_BYTES / sizeof(uint32_t),
    ENTRY_SIZE_MASK = 0xF
};

HR_STATIC_ASSERT(1 << LARGEST_BLOCK_SHIFT == HR_NVME_LARGEST_BLOCK);

/* The answer is in controller->scratch. */
static int identify(hr_nvme_controller *controller, uint32_t what, uint32_t id,
                    const char *action) {
    hr_nvme_command command = {
        .header = nvme_admin_identify, .namespace_id = id, .first_block = what};
    hr_nvme_use_scratch(&command, HR_NVME_PAGE_BYTES);
    memset(controller->scratch, 0, HR_NVME_PAGE_BYTES);
    return hr_nvme_execute(controller, &controller->admin, command, action);
}

/* `to` is zeroed, and longer than the field. */
static void copy_text(char *to, const char *field, size_t bytes) {
    while (bytes && (field[bytes - 1] == ' ' || !field[bytes - 1]))
        --bytes;
    for (size_t i = 0; i < bytes; ++i)
        to[i] = (char)(field[i] >= ' ' && field[i] <= '~' ? field[i] : '?');
}

int hr_nvme_identify_controller(hr_nvme_controller *controller) {
    controller->shutdown_time = (uint64_t)MIN_SHUTDOWN_SECONDS * HR_SECOND;
    int status = identify(controller, NVME_IDENTIFY_CNS_CTRL, 0, "identify the controller");
    if (status)
        return status;
    const struct nvme_id_ctrl *data = (const struct nvme_id_ctrl *)controller->scratch;
    hr_nvme_info *info = &controller->info;
    copy_text(info->model, data->mn, sizeof data->mn);
    copy_text(info->serial, data->sn, sizeof data->sn);
    copy_text(info->firmware, data->fr, sizeof data->fr);
    info->largest_transfer =
        data->mdts && data->mdts < 32 ? (uint64_t)HR_NVME_PAGE_BYTES << data->mdts : 0;
    info->write_cache = data->vwc & NVME_CTRL_VWC_PRESENT;
    controller->namespace_count = data->nn;
    uint64_t stated = hr_smaller((uint64_t)data->rtd3e * HR_MICROSECOND,
                                 (uint64_t)MAX_SHUTDOWN_SECONDS * HR_SECOND);
    if (stated > controller->shutdown_time)
        controller->shutdown_time = stated;
    if (1U << (data->sqes & ENTRY_SIZE_MASK) > sizeof(hr_nvme_command) ||
        1U << (data->cqes & ENTRY_SIZE_MASK) > sizeof(hr_nvme_completion))
        return hr_set_error(-ENOTSUP, "the controller needs queue entries of an unusual size");
    return 0;
}

/* A controller that cannot say has only the NVM command set. */
static uint32_t command_set_of(hr_nvme_controller *controller, uint32_t id) {
    if (controller->info.version < VERSION_1_3 ||
        !(NVME_CAP_CSS(controller->capabilities) & NVME_CAP_CSS_CSI) ||
        identify(controller, NVME_IDENTIFY_CNS_NS_DESC_LIST, id, "describe the namespace"))
        return NVME_CSI_NVM;
    for (size_t at = 0; at + sizeof(struct nvme_ns_id_desc) < HR_NVME_PAGE_BYTES;) {
        const uint8_t *descriptor = (const uint8_t *)controller->scratch + at;
        uint8_t length = descriptor[offsetof(struct nvme_ns_id_desc, nidl)];
        if (!length)
            break;
        if (descriptor[offsetof(struct nvme_ns_id_desc, nidt)] == NVME_NIDT_CSI)
            return descriptor[sizeof(struct nvme_ns_id_desc)];
        at += sizeof(struct nvme_ns_id_desc) + length;
    }
    return NVME_CSI_NVM;
}

static void describe_format(const hr_nvme_controller *controller, const struct nvme_id_ns *data,
                            hr_nvme_namespace_info *space) {
    enum {
        HIGHER_SHIFT = 1, /* FLBAS bits 5 and 6 are bits 4 and 5 of the index */
        LOWER_FORMATS = 16
    };
    uint32_t index = data->flbas & NVME_NS_FLBAS_LOWER_MASK;
    if (data->nlbaf >= LOWER_FORMATS)
        index |= (data->flbas & NVME_NS_FLBAS_HIGHER_MASK) >> HIGHER_SHIFT;
    const struct nvme_lbaf *format = &data->lbaf[index];
    uint64_t largest = controller->info.largest_transfer;
    char *refusal = space->refusal;
    size_t room = sizeof space->refusal;
    if (format->ds < SMALLEST_BLOCK_SHIFT || format->ds > LARGEST_BLOCK_SHIFT) {
        snprintf(refusal, room, "its blocks have 2^%u bytes, not 512 B to 64 KiB", format->ds);
        return;
    }
    space->block_bytes = 1U << format->ds;
    space->bytes = hr_smaller(data->nsze, INT64_MAX >> format->ds) << format->ds;
    space->write_protected = data->nsattr & NVME_NS_NSATTR_WRITE_PROTECTED;
    if (format->ms)
        snprintf(refusal, room,
                 "each block has %u bytes of metadata%s; it needs a format with none", format->ms,
                 data->dps & NVME_NS_DPS_PI_MASK ? ", with protection information" : "");
    else if (largest && space->block_bytes > largest)
        snprintf(refusal, room, "its blocks are larger than the controller's largest transfer");
}

int hr_nvme_identify_namespace(hr_nvme_controller *controller, uint32_t id,
                               hr_nvme_namespace_info *space) {
    *space = (hr_nvme_namespace_info){.size = sizeof *space, .id = id};
    if (id > controller->namespace_count)
        return hr_set_error(-ENOENT, "the drive has no namespace %u", id);
    uint32_t set = command_set_of(controller, id);
    if (set != NVME_CSI_NVM) {
        snprintf(space->refusal, sizeof space->refusal, "it is %s namespace",
                 set == NVME_CSI_ZNS  ? "a zoned"
                 : set == NVME_CSI_KV ? "a key-value"
                                      : "an unknown kind of");
        return 0;
    }
    int status = identify(controller, NVME_IDENTIFY_CNS_NS, id, "identify the namespace");
    if (status)
        return status;
    const struct nvme_id_ns *data = (const struct nvme_id_ns *)controller->scratch;
    if (!data->nsze) /* An inactive namespace is all zeros. */
        return hr_set_error(-ENOENT, "the drive has no namespace %u", id);
    describe_format(controller, data, space);
    return 0;
}

/* Fills `ids` with the namespaces after `last`, and zeros. They may include inactive ones. */
static int list_namespaces(hr_nvme_controller *controller, uint32_t last, uint32_t *ids) {
    if (controller->info.version >= VERSION_1_1) {
        int status =
            identify(controller, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, last, "list namespaces");
        memcpy(ids, controller->scratch, HR_NVME_PAGE_BYTES);
        return status;
    }
    for (uint32_t i = 0; i < LIST_ENTRIES; ++i)
        ids[i] = i < controller->namespace_count - last ? last + i + 1 : 0;
    return 0;
}

static int visit_namespaces(hr_nvme_controller *controller,
                            void (*visit)(void *, const hr_nvme_namespace_info *), void *argument) {
    uint32_t ids[LIST_ENTRIES];
    uint32_t last = 0;
    for (uint32_t i = 0; last < controller->namespace_count; i = (i + 1) % LIST_ENTRIES) {
        int status = i ? 0 : list_namespaces(controller, last, ids);
        if (status || ids[i] <= last)
            return status;
        last = ids[i];
        hr_nvme_namespace_info space;
        status = hr_nvme_identify_namespace(controller, last, &space);
        if (!status)
            visit(argument, &space);
        else if (status != -ENOENT)
            return status;
    }
    return 0;
}

int hr_nvme_identify(const char *address, hr_nvme_info *info, size_t size,
                     void (*visit)(void *argument, const hr_nvme_namespace_info *space),
                     void *argument) {
    if (!address || !info)
        return hr_set_error(-EINVAL, "hr_nvme_identify: an argument is NULL");
    hr_nvme_controller *controller = NULL;
    int status = hr_nvme_open(address, &controller);
    if (!status) {
        controller->info.size = (uint32_t)hr_smaller(size, sizeof *info);
        memcpy(info, &controller->info, controller->info.size);
        status = visit ? visit_namespaces(controller, visit, argument) : 0;
    }
    hr_nvme_close(controller);
    return status ? hr_set_error(status, "%s: %s", address, hr_last_error()) : 0;
}

bool hr_nvme_supported(void) {
    return true;
}
