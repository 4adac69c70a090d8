/* Printing the chain of waits behind a time-out. One lane does it, while other threads run on. */
#ifndef HEADRACE_IMPL_DEBUG_CHAIN_H
#define HEADRACE_IMPL_DEBUG_CHAIN_H

#include "records.h"

#ifndef __CUDACC_RTC__
#include <stdio.h>
#endif

#ifdef __CUDACC__
#define HR_DEBUG_PRINT(...) printf(__VA_ARGS__)

HR_INLINE void hr_debug_print_thread(uint64_t thread) {
    uint64_t place = thread % (1ULL << HR_DEBUG_LAUNCH_SHIFT);
    printf("block %llu thread %u", (unsigned long long)(place >> HR_DEBUG_BLOCK_SHIFT),
           (uint32_t)place % (1U << HR_DEBUG_BLOCK_SHIFT));
}
#else
#define HR_DEBUG_PRINT(...) (void)fprintf(stderr, __VA_ARGS__)

HR_INLINE void hr_debug_print_thread(uint64_t thread) {
    HR_DEBUG_PRINT("CPU thread %#llx", (unsigned long long)thread);
}
#endif

enum {
    HR_DEBUG_LONGEST_CHAIN = 16,
    HR_DEBUG_HOLDS_SHOWN = 4
};

typedef struct hr_debug_chain {
    const hr_state *context;
    uint32_t length;
    uint64_t threads[HR_DEBUG_LONGEST_CHAIN];
} hr_debug_chain;

HR_INLINE bool hr_debug_in_chain(const hr_debug_chain *chain, uint64_t thread) {
    HR_ROLLED for (uint32_t i = 0; i < chain->length; ++i) {
        if (chain->threads[i] == thread)
            return true;
    }
    return false;
}

HR_INLINE void hr_debug_print_record(const hr_debug_record *record) {
    const char *what = "the fill of the shared buffer of";
    switch (record->kind) {
    case HR_DEBUG_NOTHING:
        HR_DEBUG_PRINT("nothing on record: it may be running, at a barrier, or behind its warp");
        return;
    case HR_DEBUG_REQUEST:
        HR_DEBUG_PRINT("the request with ticket %llu", (unsigned long long)record->offset);
        return;
    case HR_DEBUG_GROUP:
        HR_DEBUG_PRINT("the requests of group %#llx", (unsigned long long)record->object);
        return;
    case HR_DEBUG_PIN:
        what = "a pin on";
        break;
    case HR_DEBUG_BUFFER:
        what = "the shared buffer of";
        break;
    case HR_DEBUG_SET:
        what = "a free line for";
        break;
    case HR_DEBUG_GUESTS:
        what = "the release of its buffer of";
        break;
    case HR_DEBUG_LINE_FILL:
        what = "the command that reads";
        break;
    default:
        break;
    }
    HR_DEBUG_PRINT("%s store %u offset %llu", what, record->store,
                   (unsigned long long)record->offset);
}

HR_INLINE void hr_debug_print_holds(uint64_t thread) {
    uint32_t holds = 0;
    HR_ROLLED for (uint32_t step = 0; step < HR_DEBUG_RUN && step < HR_DEBUG_RECORDS; ++step) {
        hr_debug_record record = hr_debug_read(hr_debug_run(thread, step));
        if (record.thread != thread || !hr_debug_is_hold(record.kind) ||
            ++holds > HR_DEBUG_HOLDS_SHOWN)
            continue;
        HR_DEBUG_PRINT("    holds ");
        hr_debug_print_record(&record);
        HR_DEBUG_PRINT("\n");
    }
    if (holds > HR_DEBUG_HOLDS_SHOWN)
        HR_DEBUG_PRINT("    and %u more\n", holds - HR_DEBUG_HOLDS_SHOWN);
}

/* Of the holds that keep `wait` waiting, gives the one that explains most, and counts them all. */
HR_OUTLINE uint32_t hr_debug_trace(const hr_debug_chain *chain, const hr_debug_record *wait,
                                   hr_debug_record *best) {
    HR_TAKE_ADDRESS(hr_debug_trace);
    enum {
        BY_NOBODY,
        BY_ITSELF,
        BY_A_RUNNER,
        BY_A_WAITER,
        BY_THE_CHAIN
    };
    uint64_t extent = wait->kind == HR_DEBUG_SET
                          ? chain->context->stores[wait->store].cache.ways * sizeof(hr_line)
                          : 1;
    uint32_t holds = 0;
    uint32_t best_rank = BY_NOBODY;
    HR_ROLLED for (uint32_t i = 0; i < HR_DEBUG_RECORDS; ++i) {
        if (hr_atomic_load64(&hr_debug_records[i].object, HR_RELAXED) - wait->object >= extent)
            continue;
        hr_debug_record hold = hr_debug_read(&hr_debug_records[i]);
        if (!hr_debug_is_hold(hold.kind) || hold.object - wait->object >= extent)
            continue;
        ++holds;
        uint32_t rank = BY_A_RUNNER;
        if (hold.thread == wait->thread)
            rank = BY_ITSELF;
        else if (hr_debug_in_chain(chain, hold.thread))
            rank = BY_THE_CHAIN;
        else if (best_rank < BY_A_WAITER && hr_debug_wait_of(hold.thread).kind)
            rank = BY_A_WAITER;
        if (rank > best_rank) {
            best_rank = rank;
            *best = hold;
        }
    }
    return holds;
}

/* Prints one thread's link, and gives the next thread, or 0 at the end of the chain. */
HR_INLINE uint64_t hr_debug_print_link(hr_debug_chain *chain, uint64_t thread) {
    hr_debug_record wait = hr_debug_wait_of(thread);
    chain->threads[chain->length++] = thread;
    HR_DEBUG_PRINT("  ");
    hr_debug_print_thread(thread);
    HR_DEBUG_PRINT("\n");
    hr_debug_print_holds(thread);
    HR_DEBUG_PRINT("    waits for ");
    hr_debug_print_record(&wait);
    HR_DEBUG_PRINT("\n");
    if (wait.kind != HR_DEBUG_SET && wait.kind != HR_DEBUG_GUESTS)
        return 0;

    hr_debug_record hold = wait;
    uint32_t holds = hr_debug_trace(chain, &wait, &hold);
    if (!holds) {
        HR_DEBUG_PRINT("    behind no hold on record\n");
        return 0;
    }
    bool cycle = hr_debug_in_chain(chain, hold.thread);
    HR_DEBUG_PRINT("    behind ");
    hr_debug_print_record(&hold);
    HR_DEBUG_PRINT(" (1 of %u), held by ", holds);
    hr_debug_print_thread(hold.thread);
    HR_DEBUG_PRINT("%s\n", cycle ? ": a cycle" : "");
    return cycle ? 0 : hold.thread;
}

/* A ticket does not say what its request was for, but the failure that awaits the host may. */
HR_INLINE void hr_debug_print_command(const hr_state *context) {
    const hr_failure *first = NULL;
    HR_ROLLED for (uint32_t i = 0; i < context->failure_count; ++i) {
        const hr_failure *failure = &context->failures[i];
        uint32_t reported = hr_host_load32(&failure->reported, HR_ACQUIRE); /* from hr_report() */
        if (reported != hr_host_load32(&failure->checked, HR_RELAXED) &&
            (!first || failure->order < first->order))
            first = failure;
    }
    if (first && first->status == -ETIMEDOUT)
        HR_DEBUG_PRINT("  The first to time out was for %llu bytes of store %u offset %llu.\n",
                       (unsigned long long)first->bytes, (uint32_t)(first - context->failures),
                       (unsigned long long)first->offset);
}

/* Prints the chain that starts at the calling thread, whose wait has ended with `status`. */
HR_OUTLINE void hr_debug_explain(const hr_state *context, int status) {
    HR_TAKE_ADDRESS(hr_debug_explain);
    hr_debug_chain chain = {context, 0, {0}};
    HR_DEBUG_PRINT("headrace: %s. The chain of waits:\n",
                   status == -EDEADLK ? "deadlock" : "a command timed out");
    uint64_t thread = hr_debug_thread();
    HR_ROLLED while (thread && chain.length < HR_DEBUG_LONGEST_CHAIN) {
        thread = hr_debug_print_link(&chain, thread);
    }
    if (thread)
        HR_DEBUG_PRINT("  and so on\n");
    hr_debug_print_command(context);
    int unrecorded = (int)hr_atomic_load32(&hr_debug_unrecorded, HR_RELAXED);
    if (unrecorded > 0)
        HR_DEBUG_PRINT("  The records overflowed: %d holds and waits are missing. "
                       "There is room for %u (HR_DEBUG_RECORDS), and %u a thread.\n",
                       unrecorded, (uint32_t)HR_DEBUG_RECORDS, (uint32_t)HR_DEBUG_RUN);
}

#endif
