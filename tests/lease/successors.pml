/* Openers that have each taken a dead writer's journal, as in src/backend/volume/holders.c. Each may need the
 * others' predecessors out of the label, which takes their journals' leases. Nobody may wait for ever.
 */
#define OPENERS 3
#define ALL ((1 << OPENERS) - 1)
#define ME (1 << _pid)

byte dead = ALL;   /* the journals for which the label lists a dead writer */
byte leased = ALL; /* those whose leases are being renewed */

active [OPENERS] proctype opener() {
    byte needed;
    atomic { select(needed : 0 .. ALL); needed = needed & ~ME }
    if
    :: atomic { !(needed & dead & leased) -> dead = dead & ~(needed | ME) }
#ifndef NO_GIVING_WAY
    /* Those with higher journals are the first to find the others overdue. */
    :: timeout && !(leased >> _pid + 1)
#endif
    fi;
    atomic { leased = leased & ~ME; needed = 0 }
}

active proctype observer() {
    !leased -> assert(dead != ALL)
}
