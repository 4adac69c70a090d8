/* Writers of one extent lose different members, as in src/backend/volume/commit.c and takeover.c. The extent
 * must never have more stale pieces than parity, and no member may be taken back while a write that
 * went unanswered can still reach it.
 *
 * It builds on ranges.pml, by which the label changes at one moment, and on lease.pml, by which a
 * lease expires only once its holder's writes have landed. */
#define WRITERS 3
#define PARITY 1
#define ME (1 << _pid)
#define COUNT(mask) (((mask) & 1) + ((mask) >> 1 & 1))

byte absent, stale; /* the label's masks of members */
byte listed, ended; /* masks of writers: in the label, and with leases that are over */
byte unanswered;    /* those whose writes may yet land on a member that they have lost */

active [WRITERS] proctype writer() {
    byte out, skipped;
    atomic {
        if
        :: listed = listed & ~ended
        :: skip
        fi;
        if
        :: !listed -> assert(!(absent && unanswered)); absent = 0; stale = 0
        :: else
        fi;
        listed = listed | ME; out = absent
    }
    atomic {
        if
        :: skip
        :: if :: skipped = 1 :: skipped = 2 fi;
            if
            :: !(out & skipped) -> unanswered = unanswered | ME
            :: skip
            fi;
            out = out | skipped
        fi
    }
    do /* a transaction */
    :: COUNT(out) > PARITY -> break
    :: atomic {
        COUNT(out) <= PARITY -> skipped = out; out = out | absent;
#ifndef NO_REPLANNING
        if
        :: out != skipped -> skip
        :: else ->
#endif
            absent = out; stale = stale | skipped; assert(COUNT(stale) <= PARITY); break
#ifndef NO_REPLANNING
        fi
#endif
    }
    od;
    atomic {
        absent = absent | out; out = 0; skipped = 0;
#ifndef LEAVE_AT_ONCE
        listed = (unanswered & ME -> listed : listed & ~ME)
#else
        listed = listed & ~ME
#endif
    }
#ifdef RELEASE_AT_ONCE
    ended = ended | ME;
#endif
    atomic { unanswered = unanswered & ~ME; ended = ended | ME }
}
