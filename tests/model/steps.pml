/* Commands of several steps, on a drive: impl/queue/steps.h. Three threads each
 * write back one line and leave. Line i ends in block i + 1, where the next begins, so each command
 * reads its two blocks, merges its line, and writes them. A last thread drains. */
#define LINES 3
#define SLOTS 2
#define NONE 255

/* Block b holds the end of line b - 1 in its low half, and the start of line b in its high half. */
bit low[LINES + 1], high[LINES + 1];
bit locked[LINES + 1];
typedef slot {
    bit taken, merging, sent, completed;
    byte line;
    bit before, after /* in staging: the halves that belong to the neighbours */
}
slot slots[SLOTS];
byte credits = CREDITS;
byte submitted, written;

#ifdef NO_BLOCK_LOCKS
#define IS_LOCKED(block) false
#else
#define IS_LOCKED(block) locked[block]
#endif

inline reap(waiting, id) {
    atomic { waiting && slots[id].completed -> slots[id].completed = 0 }
    if
    :: slots[id].merging ->
        /* The next step goes out on the credit that this one kept. */
        atomic { slots[id].merging = 0; slots[id].sent = 1 }
    :: else ->
        credits++;
        locked[slots[id].line] = 0;
        locked[slots[id].line + 1] = 0;
        atomic { written++; slots[id].taken = 0 }
    fi
}

#define CAN_START (!(slots[0].taken && slots[1].taken) && !IS_LOCKED(own) && !IS_LOCKED(own + 1))

/* Turns that would change nothing are left out, as in ring.pml. */
proctype writer(byte own) {
    byte id = NONE;
    do
    :: id != NONE -> break
    :: atomic { id == NONE && CAN_START -> id = slots[0].taken; slots[id].taken = 1 }
        if
        :: atomic { !IS_LOCKED(own) -> locked[own] = 1 }
            if
            :: atomic { !IS_LOCKED(own + 1) -> locked[own + 1] = 1 }
            :: IS_LOCKED(own + 1) -> locked[own] = 0; atomic { slots[id].taken = 0; id = NONE }
            fi
        :: atomic { IS_LOCKED(own) -> slots[id].taken = 0; id = NONE }
        fi
    :: reap(id == NONE && !CAN_START, 0)
    :: reap(id == NONE && !CAN_START, 1)
    od;
    do
    :: atomic { credits > 0 -> credits-- } break
    :: reap(credits == 0, 0)
    :: reap(credits == 0, 1)
    od;
    atomic { slots[id].line = own; slots[id].merging = 1; slots[id].sent = 1; submitted++ }
}

inline execute(id) {
    d_step {
        slots[id].sent ->
        slots[id].sent = 0;
        if
        :: slots[id].merging ->
            slots[id].before = low[slots[id].line];
            slots[id].after = high[slots[id].line + 1]
        :: else ->
            low[slots[id].line] = slots[id].before;
            high[slots[id].line] = 1;
            low[slots[id].line + 1] = 1;
            high[slots[id].line + 1] = slots[id].after
        fi;
        slots[id].completed = 1
    }
}

active proctype controller() {
end:
    do
    :: execute(0)
    :: execute(1)
    od
}

init {
    bit data, newest = 1;
    atomic { run writer(0); run writer(1); run writer(2) }
    submitted == LINES;
    do
    :: written == LINES -> break
    :: reap(true, 0)
    :: reap(true, 1)
    od;
    data = high[0] && low[1] && high[1] && low[2] && high[2] && low[3];
    assert(data == newest)
}
