#include "queue/nvme/status.h"

#include <nvme/types.h>
#include <stddef.h>

/* Those that can answer the commands which Headrace sends. */
static const struct {
    uint8_t type;
    uint8_t code;
    const char *name;
} statuses[] = {
    {NVME_SCT_GENERIC, NVME_SC_INVALID_OPCODE, "an invalid opcode"},
    {NVME_SCT_GENERIC, NVME_SC_INVALID_FIELD, "an invalid field in the command"},
    {NVME_SCT_GENERIC, NVME_SC_CMDID_CONFLICT, "a command id that is already in use"},
    {NVME_SCT_GENERIC, NVME_SC_DATA_XFER_ERROR, "a data transfer error"},
    {NVME_SCT_GENERIC, NVME_SC_POWER_LOSS, "an abort because power is failing"},
    {NVME_SCT_GENERIC, NVME_SC_INTERNAL, "an internal error"},
    {NVME_SCT_GENERIC, NVME_SC_ABORT_REQ, "an abort that the host asked for"},
    {NVME_SCT_GENERIC, NVME_SC_ABORT_QUEUE, "an abort because the queue was deleted"},
    {NVME_SCT_GENERIC, NVME_SC_INVALID_NS, "an invalid namespace or format"},
    {NVME_SCT_GENERIC, NVME_SC_CMD_SEQ_ERROR, "a command sequence error"},
    {NVME_SCT_GENERIC, NVME_SC_CMB_INVALID_USE, "an invalid use of its memory buffer"},
    {NVME_SCT_GENERIC, NVME_SC_PRP_INVALID_OFFSET, "an invalid offset in a PRP entry"},
    {NVME_SCT_GENERIC, NVME_SC_AWU_EXCEEDED, "a write larger than its atomic unit"},
    {NVME_SCT_GENERIC, NVME_SC_OP_DENIED, "a denied operation"},
    {NVME_SCT_GENERIC, NVME_SC_KAT_EXPIRED, "an expired keep-alive timer"},
    {NVME_SCT_GENERIC, NVME_SC_SANITIZE_FAILED, "a sanitize operation that failed"},
    {NVME_SCT_GENERIC, NVME_SC_SANITIZE_IN_PROGRESS, "a sanitize operation in progress"},
    {NVME_SCT_GENERIC, NVME_SC_NS_WRITE_PROTECTED, "a write-protected namespace"},
    {NVME_SCT_GENERIC, NVME_SC_CMD_INTERRUPTED, "an interrupted command"},
    {NVME_SCT_GENERIC, NVME_SC_TRAN_TPORT_ERROR, "a transient transport error"},
    {NVME_SCT_GENERIC, NVME_SC_LBA_RANGE, "a block that is out of range"},
    {NVME_SCT_GENERIC, NVME_SC_CAP_EXCEEDED, "that its capacity is used up"},
    {NVME_SCT_GENERIC, NVME_SC_NS_NOT_READY, "a namespace that is not ready"},
    {NVME_SCT_GENERIC, NVME_SC_RESERVATION_CONFLICT, "a reservation conflict"},
    {NVME_SCT_GENERIC, NVME_SC_FORMAT_IN_PROGRESS, "a format in progress"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_CQ_INVALID, "an invalid completion queue"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_QID_INVALID, "an invalid queue id"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_QUEUE_SIZE, "an invalid queue size"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_ABORT_LIMIT, "too many aborts at once"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_INVALID_VECTOR, "an invalid interrupt vector"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_INVALID_FORMAT, "an invalid format"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_INVALID_QUEUE, "an invalid queue deletion"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_FEATURE_NOT_CHANGEABLE, "a feature that cannot be changed"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_BAD_ATTRIBUTES, "conflicting attributes"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_INVALID_PI, "invalid protection information"},
    {NVME_SCT_CMD_SPECIFIC, NVME_SC_READ_ONLY, "a write to a read-only range"},
    {NVME_SCT_MEDIA, NVME_SC_WRITE_FAULT, "a write fault"},
    {NVME_SCT_MEDIA, NVME_SC_READ_ERROR, "an unrecovered read error"},
    {NVME_SCT_MEDIA, NVME_SC_GUARD_CHECK, "a failed end-to-end guard check"},
    {NVME_SCT_MEDIA, NVME_SC_APPTAG_CHECK, "a failed application tag check"},
    {NVME_SCT_MEDIA, NVME_SC_REFTAG_CHECK, "a failed reference tag check"},
    {NVME_SCT_MEDIA, NVME_SC_COMPARE_FAILED, "a failed comparison"},
    {NVME_SCT_MEDIA, NVME_SC_ACCESS_DENIED, "denied access, as on a locked drive"},
    {NVME_SCT_MEDIA, NVME_SC_UNWRITTEN_BLOCK, "a block that is deallocated or unwritten"},
    {NVME_SCT_PATH, NVME_SC_ANA_INTERNAL_PATH_ERROR, "an internal path error"},
    {NVME_SCT_PATH, NVME_SC_ANA_PERSISTENT_LOSS, "a lasting loss of access to the namespace"},
    {NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE, "a namespace that is inaccessible on this path"},
    {NVME_SCT_PATH, NVME_SC_ANA_TRANSITION, "a namespace that is changing paths"},
    {NVME_SCT_PATH, NVME_SC_CTRL_PATH_ERROR, "a controller path error"},
    {NVME_SCT_PATH, NVME_SC_HOST_PATH_ERROR, "a host path error"},
    {NVME_SCT_PATH, NVME_SC_CMD_ABORTED_BY_HOST, "an abort by the host"},
};

const char *hr_nvme_status_name(uint32_t status) {
    uint32_t type = status >> NVME_SCT_SHIFT & NVME_SCT_MASK;
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; ++i)
        if (statuses[i].type == type && statuses[i].code == (status & NVME_SC_MASK))
            return statuses[i].name;
    switch (type) {
    case NVME_SCT_MEDIA:
        return "a media or data integrity error";
    case NVME_SCT_PATH:
        return "a path error";
    case NVME_SCT_VS:
        return "an error of its vendor's own";
    default:
        return "an error";
    }
}
