/* The sweeps that read ahead. */
#include "apps/graph/strip.h"

enum {
    LANE_SLOTS = GRAPH_MAX_WINDOW / HR_WARP_SIZE /* reads under way for each lane */
};

/* Reading one word brings in its line, and the ticket says when. The strip is then used where it
 * lies. Should it have been evicted meanwhile, its span fetches it again. */
HR_INLINE hr_ticket ask_for_strip(const graph_layout *graph, uint32_t strip) {
    bool asks = strip != GRAPH_NONE;
    return hr_read_async(graph->view, asks ? strip_offset(graph, strip) : 0,
                         asks ? sizeof *graph->sinks : 0, asks ? &graph->sinks[strip] : NULL);
}

/* Each turn looks at one slot of every lane; on a GPU that is the whole window. A slot whose strip
 * has arrived asks for another before the warp works on that one. */
HR_INLINE void sweep_ahead(const graph_arguments *run, graph_algorithm algorithm) {
    const hr_ticket ended = {0};
    hr_view view = run->graph.view;
    uint32_t slots = LANE_SLOTS > 1 ? run->window : 1;
    bool has_slots = hr_lane() < run->window;
    uint32_t strips[LANE_SLOTS];
    hr_ticket tickets[LANE_SLOTS];
    for (uint32_t slot = 0; slot < LANE_SLOTS; ++slot) {
        strips[slot] = GRAPH_NONE;
        tickets[slot] = ended;
    }
    bool more = true;
    uint32_t under_way = 0;
    uint32_t idle_turns = 0;
    for (uint32_t slot = 0; more || under_way; slot = slot + 1 < slots ? slot + 1 : 0) {
        /* Once nothing has come for a while, the warp sleeps on what is likely its oldest read. */
        if (idle_turns >= slots) {
            uint32_t oldest = warp_least(strips[slot]);
            (void)hr_wait(view, strips[slot] == oldest ? tickets[slot] : ended);
            hr_converge(WHOLE_WARP);
        }
        int status = hr_test(view, tickets[slot]);
        if (warp_failed(run, status && status != -EINPROGRESS))
            return;
        uint32_t arrived = status ? GRAPH_NONE : strips[slot];
        bool wanted = !status && has_slots && more;
        uint32_t next = claim_strip(run, algorithm, wanted);
        more = more && !hr_any(WHOLE_WARP, wanted && next == GRAPH_NONE);
        uint32_t asking = hr_ballot(WHOLE_WARP, next != GRAPH_NONE);
        hr_ticket ticket = asking ? ask_for_strip(&run->graph, next) : ended;
        if (!status) {
            strips[slot] = next;
            tickets[slot] = ticket;
        }
        uint32_t ready = hr_ballot(WHOLE_WARP, arrived != GRAPH_NONE);
        under_way += hr_count(asking) - hr_count(ready);
        idle_turns = ready | asking ? 0 : idle_turns + 1;
        for (; ready; ready &= ready - 1)
            if (!work_on_strip(run, algorithm, true,
                               hr_shuffle(WHOLE_WARP, arrived, hr_first(ready))))
                return;
    }
}

#define DEFINE_ASYNC(name, algorithm)                                                              \
    HR_KERNEL(graph_##name##_async, graph_arguments) {                                             \
        if (joins_sweep(&arguments, thread))                                                       \
            sweep_ahead(&arguments, algorithm);                                                    \
    }
GRAPH_SWEEPS(DEFINE_ASYNC)
