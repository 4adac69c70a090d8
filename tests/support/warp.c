#include "support/warp.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

#include "support/fiber.h"
#include "support/pattern.h"

enum {
    STACK_BYTES = 64 << 10,
    MATCH = WARP_SIZE,
    TOKENS = 256,
    SPLIT_RARITY = 8,
    HASTE_RARITY = 256, /* Lanes that are held back go on, although others could run. */
    PREEMPT_RARITY = 8,
    STALL_RARITY = 16 /* of preemptions */
};

typedef struct lane {
    fiber fiber;
    const char *place;
    const void *instruction;
    uint32_t lanes; /* those that it waits for, or has gathered with */
    uint64_t offer;
    uint32_t from;
    uint32_t answer;
} lane;

/* A lane is in one of the four sets, or has ended. */
typedef struct warp {
    uint32_t ready;
    uint32_t paused;
    uint32_t gathering;
    uint32_t meeting;
    uint32_t size;
    uint32_t current;
    uint64_t dice;
    void (*body)(const void *, hr_thread);
    const void *arguments;
    hr_thread first_lane;
    fiber caller;
    uint64_t tokens[TOKENS]; /* what the lanes of a mask release and acquire */
    lane lanes[WARP_SIZE];
    char stacks[WARP_SIZE][STACK_BYTES];
} warp;

static thread_local warp *self;

#define EACH_LANE(index, set)                                                                      \
    for (uint32_t rest = (set), index; rest && ((index) = __builtin_ctz(rest), true);              \
         rest &= rest - 1)

static uint32_t random_bits(void) {
    return (uint32_t)pattern_word(self->dice++);
}

static bool one_in(uint32_t count) {
    return random_bits() % count == 0;
}

static uint32_t random_member(uint32_t set) {
    uint32_t later = set & ~0U << random_bits() % WARP_SIZE;
    return __builtin_ctz(later ? later : set);
}

static _Noreturn void misuse(const char *what) {
    fprintf(stderr, "lane %u: %s\n", self->current, what);
    EACH_LANE(i, self->meeting) {
        fprintf(stderr, "  lane %u waits for %08x at %s\n", i, self->lanes[i].lanes,
                self->lanes[i].place);
    }
    EACH_LANE(i, self->ready | self->paused | self->gathering) {
        fprintf(stderr, "  lane %u was last at %s\n", i, self->lanes[i].place);
    }
    abort();
}

static void release_gathered(void) {
    uint32_t first = random_member(self->gathering);
    uint32_t together = 0;
    EACH_LANE(i, self->gathering) {
        together |= (uint32_t)(self->lanes[i].instruction == self->lanes[first].instruction) << i;
    }
    if (one_in(SPLIT_RARITY))
        together &= random_bits() | 1U << first;
    EACH_LANE(i, together) {
        self->lanes[i].lanes = together;
    }
    self->gathering &= ~together;
    self->ready |= together;
}

/* Gathering and paused lanes are held back while others can run, which lets those catch up. */
static void run_next(void) {
    if (!self->ready || one_in(HASTE_RARITY)) {
        if (self->gathering && (!self->paused || one_in(2))) {
            release_gathered();
        } else {
            if (!self->ready && !self->gathering)
                thrd_yield();
            self->ready |= self->paused;
            self->paused = 0;
        }
    }
    if (!self->ready && self->meeting)
        misuse("all lanes are stuck");
    fiber *from = &self->lanes[self->current].fiber;
    fiber *to = &self->caller;
    if (self->ready) {
        self->current = random_member(self->ready);
        to = &self->lanes[self->current].fiber;
    }
    if (to != from)
        fiber_switch(from, to);
}

static void move_to(uint32_t *set) {
    self->ready &= ~(1U << self->current);
    *set |= 1U << self->current;
}

static void run_lane(void) {
    self->body(self->arguments,
               (hr_thread){self->first_lane.index + self->current, self->first_lane.count});
    fiber_release(self);
    self->ready &= ~(1U << self->current);
    run_next();
}

void warp_run(void (*body)(const void *, hr_thread), const void *arguments, hr_thread place,
              uint32_t size, uint64_t seed) {
    self = calloc(1, sizeof *self);
    if (!self) {
        perror("cannot allocate a warp");
        abort();
    }
    self->size = size;
    self->dice = pattern_word(seed);
    self->body = body;
    self->arguments = arguments;
    self->first_lane = (hr_thread){place.index * size, place.count * size};
    for (uint32_t i = 0; i < size; ++i) {
        fiber_create(&self->lanes[i].fiber, self->stacks[i], STACK_BYTES, run_lane);
        self->lanes[i].place = "its start";
        self->ready |= 1U << i;
    }
    fiber_adopt(&self->caller);
    self->current = random_member(self->ready);
    fiber_switch(&self->caller, &self->lanes[self->current].fiber);
    fiber_acquire(self);
    for (uint32_t i = 0; i < size; ++i)
        fiber_destroy(&self->lanes[i].fiber);
    free(self);
}

static void run_full_warp(const void *arguments, hr_thread place) {
    const warp_launch *launch = arguments;
    warp_run(launch->kernel->cpu, launch->arguments, place, WARP_SIZE, launch->seed + place.index);
}

const hr_kernel on_warps = {"a kernel on simulated warps", run_full_warp, NULL};

uint32_t warp_size(void) {
    return self->size;
}

uint32_t warp_lane(void) {
    return self->current;
}

bool warp_is_local(const void *pointer) {
    return (uintptr_t)pointer - (uintptr_t)self->stacks < sizeof self->stacks;
}

uint32_t warp_gather(const char *place) {
    lane *me = &self->lanes[self->current];
    me->place = place;
    me->instruction = __builtin_return_address(0);
    move_to(&self->gathering);
    run_next();
    return me->lanes;
}

/* Some of `lanes` may be meeting among themselves first, under another mask. */
static bool all_have_come(uint32_t lanes) {
    if (lanes & ~self->meeting)
        return false;
    EACH_LANE(i, lanes) {
        if (self->lanes[i].lanes != lanes)
            return false;
    }
    return true;
}

static uint32_t answer_for(const lane *asker) {
    if (asker->from != MATCH)
        return (uint32_t)self->lanes[asker->from].offer;
    uint32_t same = 0;
    EACH_LANE(i, asker->lanes) {
        same |= (uint32_t)(self->lanes[i].offer == asker->offer) << i;
    }
    return same;
}

/* Gives the offer of lane `from`, or for MATCH the lanes whose offer is the caller's. */
static uint32_t meet(const char *place, uint32_t lanes, uint64_t offer, uint32_t from) {
    lane *me = &self->lanes[self->current];
    me->place = place;
    me->lanes = lanes;
    me->offer = offer;
    me->from = from;
    move_to(&self->meeting);
    if (!(lanes >> self->current & 1))
        misuse("a lane is not in its own mask");
    if (all_have_come(lanes)) {
        EACH_LANE(i, lanes) {
            if (self->lanes[i].place != place && strcmp(self->lanes[i].place, place))
                misuse("lanes of one mask make different calls");
            self->lanes[i].answer = answer_for(&self->lanes[i]);
        }
        self->meeting &= ~lanes;
        self->ready |= lanes;
    }
    if (lanes & (lanes - 1))
        run_next();
    return me->answer;
}

uint32_t warp_match(const char *place, uint32_t lanes, uint64_t value) {
    return meet(place, lanes, value, MATCH);
}

uint32_t warp_ballot(const char *place, uint32_t lanes, bool condition) {
    uint32_t same = warp_match(place, lanes, condition);
    return condition ? same : lanes & ~same;
}

uint32_t warp_shuffle(const char *place, uint32_t lanes, uint32_t value, uint32_t from) {
    if (from >= WARP_SIZE || !(lanes >> from & 1))
        misuse("a shuffle reads a lane outside its mask");
    return meet(place, lanes, value, from);
}

void warp_converge(const char *place, uint32_t lanes) {
    if (!FIBERS_ARE_CHECKED) {
        meet(place, lanes, 0, MATCH);
        return;
    }
    void *token = &self->tokens[pattern_word(lanes) % TOKENS];
    fiber_release(token);
    meet(place, lanes, 0, MATCH);
    fiber_acquire(token);
    /* No lane may release its later accesses until all have acquired. */
    meet(place, lanes, 0, MATCH);
}

void warp_pause(void) {
    move_to(&self->paused);
    run_next();
}

void warp_preempt(void) {
    if (!one_in(PREEMPT_RARITY))
        return;
    if (one_in(STALL_RARITY))
        move_to(&self->paused);
    run_next();
}
