#include "io/timers.h"

/* `heap` may be NULL. */
static hr_io *merge(hr_io *heap, hr_io *other) {
    if (!heap)
        return other;
    hr_io *root = other->due < heap->due ? other : heap;
    hr_io *child = root == heap ? other : heap;
    child->next = root->later;
    root->later = child;
    return root;
}

void hr_timers_add(hr_io **heap, hr_io *io) {
    io->later = NULL;
    *heap = merge(*heap, io);
}

hr_io *hr_timers_take(hr_io **heap, uint64_t now) {
    hr_io *root = *heap;
    if (!root || root->due > now)
        return NULL;
    hr_io *pairs = NULL;
    for (hr_io *child = root->later; child;) {
        hr_io *sibling = child->next;
        hr_io *rest = sibling ? sibling->next : NULL;
        hr_io *pair = merge(sibling, child);
        pair->next = pairs;
        pairs = pair;
        child = rest;
    }
    *heap = NULL;
    while (pairs) {
        hr_io *pair = pairs;
        pairs = pair->next;
        *heap = merge(*heap, pair);
    }
    return root;
}
