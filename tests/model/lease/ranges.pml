/* Leases on ranges: the label's lock of src/backend/volume/label_lock.h, the two rounds of a commit, and the
 * table of who has what. Any call to any member may be left out, as in a partition.
 *
 * It builds on what lease.pml shows of a journal's lease: once a writer has been deposed, none
 * of its writes lands. So a crash, or a pause past the lease, is a writer that reaches no more
 * members from some point on, and stops. NO_FENCE lets a deposed writer go on.
 *
 * Each writer takes one of two
 * stripes, or the first both, writes, and gives its range back. */
#ifndef MEMBERS
#define MEMBERS 3
#endif
#ifndef WRITERS
#define WRITERS 2
#endif
#define EVERYONE ((1 << WRITERS) - 1)
#define ME (1 << _pid)
#ifdef HALF_SUFFICES
#define QUORUM(count) (2 * (count) >= MEMBERS)
#else
#define QUORUM(count) (2 * (count) > MEMBERS)
#endif
/* A table has two bits for each writer: the stripes that it holds. */
#define STRIPES(table, writer) ((table) >> 2 * (writer) & 3)
#define WITHOUT(table, writer) ((table) & ~(3 << 2 * (writer)))
/* A label's rank is its floor, and then its epoch. */
#define EPOCH(rank) ((rank) & 15)

byte flags[MEMBERS];               /* a mask of writers */
byte rank[MEMBERS], table[MEMBERS]; /* its newest label */
byte deposed;                      /* a mask of writers */
byte holding, journaled;           /* tables: what each may write to, and what its journal would replay */

#ifdef NO_DEPOSING
#define GONE EVERYONE
#else
#define GONE deposed
#endif

#define EACH_MEMBER(allowed, step)                                                                 \
    do                                                                                             \
    :: atomic { m < MEMBERS -> if :: d_step { allowed -> step } :: skip fi; m++ }                  \
    :: atomic { m == MEMBERS -> m = 0; break }                                                     \
    od
/* One that lacks a quorum stops for good. */
#define NEED_QUORUM atomic { if :: QUORUM(reached) -> reached = 0 :: else -> goto stop fi }
/* Labels are read and written on any members at one moment, which keeps the search small. A commit
 * that is cut short still reaches any part of them. */
#define ON_A_QUORUM(step) atomic { EACH_MEMBER(true, step); NEED_QUORUM }

inline read_label() {
    if
    :: rank[m] > newest -> newest = rank[m]; seen = table[m]
    :: else
    fi;
    epoch = (EPOCH(rank[m]) > epoch -> EPOCH(rank[m]) : epoch);
    reached++
}

inline write_label() {
    rank[m] = newest; table[m] = seen; reached++
}

inline lock() {
#ifdef LABEL_BEFORE_LOCK
    ON_A_QUORUM(read_label());
#endif
#ifdef LOOK_BEFORE_RAISING
    EACH_MEMBER(!(flags[m] & ~ME & ~deposed), reached++);
    EACH_MEMBER(true, flags[m] = flags[m] | ME);
#else
    EACH_MEMBER(true, flags[m] = flags[m] | ME);
    EACH_MEMBER(flags[m] & ME && !(flags[m] & ~ME & ~deposed), reached++);
#endif
    NEED_QUORUM;
#ifndef LABEL_BEFORE_LOCK
    ON_A_QUORUM(read_label())
#endif
}

inline commit() {
    atomic { newest = newest - EPOCH(newest) + epoch + 1; epoch = 0 }
    ON_A_QUORUM(write_label());
    newest = 17 * EPOCH(newest) + 1;
    ON_A_QUORUM(write_label());
    atomic { newest = 0; epoch = 0; seen = 0 }
}

/* A flag that is left on a member only keeps others out, so it is lowered everywhere at once. */
inline unlock() {
    atomic {
        for (m : 0 .. MEMBERS - 1) {
            flags[m] = flags[m] & ~ME
        }
        m = 0
    }
}

active [WRITERS] proctype writer() {
    byte m, i, wanted, reached, newest, epoch, seen;
    if
    :: wanted = (_pid == 1 -> 2 : 1)
    :: _pid == 0 -> wanted = 3
    fi;
    lock();
    atomic {
        for (i : 0 .. WRITERS - 1) {
            if
            :: i != _pid && GONE >> i & 1 && STRIPES(seen, i) ->
#ifndef NO_REPLAY
                journaled = WITHOUT(journaled, i);
#endif
                seen = WITHOUT(seen, i)
            :: else
            fi;
#ifndef NO_OVERLAP_CHECK
            if
            :: STRIPES(seen, i) & wanted -> goto stop
            :: else
            fi
#endif
        }
        i = 0; seen = seen | wanted << 2 * _pid
    }
    commit();
    unlock();
    atomic {
        for (i : 0 .. WRITERS - 1) {
#ifndef IGNORE_JOURNALS
            assert(!(STRIPES(journaled, i) & wanted));
#endif
            assert(!(STRIPES(holding, i) & wanted))
        }
        i = 0; holding = holding | wanted << 2 * _pid; journaled = journaled | wanted << 2 * _pid
    }
    lock();
    atomic {
        holding = WITHOUT(holding, _pid);
#ifndef NO_SETTLING
        journaled = WITHOUT(journaled, _pid);
#endif
        seen = WITHOUT(seen, _pid)
    }
    commit();
stop:
    atomic {
        holding = WITHOUT(holding, _pid); i = 0; wanted = 0; reached = 0; newest = 0; epoch = 0; seen = 0;
        unlock();
        deposed = deposed | ME
    }
}

#ifdef NO_FENCE
active proctype deposer() {
    deposed = deposed | 1
}
#endif
