#include "backend/volume/history.h"

#include <stddef.h>

void hr_history_assume(hr_label *label) {
    memset(&label->write_features, 0, sizeof *label - offsetof(hr_label, write_features));
    label->session = 0;
    label->journals[0].id = label->only_journal_id;
    label->only_journal_id = 0;
    label->history[0].last_epoch = label->epoch;
}

/* Returns HR_HISTORY_LENGTH if the session is not there. */
static uint32_t find(const hr_label *label, uint64_t session) {
    uint32_t at = 0;
    while (at < HR_HISTORY_LENGTH &&
           (label->history[at].id != session || !label->history[at].last_epoch))
        ++at;
    return at;
}

bool hr_history_has(const hr_label *label, uint64_t session, uint64_t epoch) {
    uint32_t at = find(label, session);
    return at < HR_HISTORY_LENGTH && epoch <= label->history[at].last_epoch;
}

/* A crash can leave a label on members that the next writer did not see. Its floor, though, was on
 * a quorum, and so is known. */
bool hr_history_forks(const hr_label *label, const hr_label *other) {
    return other->floor > label->forgotten_epoch &&
           !hr_history_has(label, other->session, other->epoch) &&
           !hr_history_has(label, other->floor_session, other->floor);
}

static bool is_needed(const hr_drives *pool, const hr_session *session) {
    for (uint32_t slot = 0; slot < pool->label.member_count; ++slot) {
        const hr_member_entry *member = &pool->members[slot];
        if (member->absent_since && session->first_epoch <= member->absent_since &&
            session->last_epoch >= member->floor)
            return true;
    }
    return false;
}

void hr_history_record(hr_drives *pool, uint64_t session, uint64_t epoch) {
    hr_label *label = &pool->label;
    uint32_t at = find(label, session);
    if (at < HR_HISTORY_LENGTH) {
        /* To the front, or a writer that outlasts many others could be the next to be forgotten. */
        hr_session known = label->history[at];
        known.last_epoch = MAX(known.last_epoch, epoch);
        memmove(label->history + 1, label->history, at * sizeof *label->history);
        label->history[0] = known;
        return;
    }
    for (--at; at && label->history[at].last_epoch && is_needed(pool, &label->history[at]);)
        --at;
    at = at ? at : HR_HISTORY_LENGTH - 1; /* Every one is needed, so the oldest goes. */
    label->forgotten_epoch = MAX(label->forgotten_epoch, label->history[at].last_epoch);
    memmove(label->history + 1, label->history, at * sizeof *label->history);
    label->history[0] = (hr_session){session, epoch, epoch};
}
