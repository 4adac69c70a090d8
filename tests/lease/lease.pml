/* The lease of src/backend/volume/lease.h. Any call to any member may be left out, as in a partition, and a
 * writer may pause anywhere for any time. Time passes in ticks. A write that was started in time is
 * taken to land up to the very end of the term, so `since_claim < TERM` means "may be writing".
 *
 * Each writer has one session. What it does after a lapse is modelled only with REGAIN. */
#ifndef MEMBERS
#define MEMBERS 3
#endif
#ifndef WRITERS
#define WRITERS 2
#endif
#define TERM 2
#define ALL ((1 << MEMBERS) - 1)
#define ME (_pid + 1)
#define HAS(mask) ((mask) >> m & 1)
#define COUNT(mask) (((mask) & 1) + ((mask) >> 1 & 1) + ((mask) >> 2 & 1))
#define KEEPS(mask) (2 * COUNT(mask) >= MEMBERS)
#ifdef START_WITH_HALF
#define STARTS(mask) KEEPS(mask)
#else
#define STARTS(mask) (2 * COUNT(mask) > MEMBERS)
#endif
#define QUORUM(mask) (held -> KEEPS(mask) : STARTS(mask))

byte bid[MEMBERS], claim[MEMBERS]; /* a writer, or 0 */
byte released[WRITERS + 1];        /* the members that a writer's release calls settled */
byte unchanged[WRITERS];           /* the members whose claims are as a writer first saw them */
/* In ticks, up to TERM */
byte since_look[WRITERS] = TERM, since_start[WRITERS] = TERM, since_claim[WRITERS] = TERM;

#define AGE(clock) clock[i] = (clock[i] < TERM -> clock[i] + 1 : TERM)
#define EACH_MEMBER(step)                                                                          \
    do                                                                                             \
    :: atomic { m < MEMBERS -> if :: d_step { step } :: skip fi; m++ }                             \
    :: atomic { m == MEMBERS -> m = 0; break }                                                     \
    od

#if defined(NO_WAIT)
#define EXPIRED HAS(unchanged[_pid])
#elif defined(IGNORE_RENEWALS)
#define EXPIRED waited
#elif defined(CLOCK_AFTER_READING)
#define EXPIRED (since_look[_pid] == TERM && HAS(unchanged[_pid]))
#else
#define EXPIRED (waited && HAS(unchanged[_pid]))
#endif
#ifdef NO_DOUBT
#define OWN (claim[m] == ME)
#else
#define OWN (claim[m] == ME && !HAS(doubtful))
#endif
#ifdef TRUST_UNFLUSHED
#define WATCHES_FLUSH false
#else
#define WATCHES_FLUSH true
#endif
#define FREE (held -> OWN : (!claim[m] || HAS(released[claim[m]]) || EXPIRED))

inline put_claim(is_watched) {
    claim[m] = ME;
    written = written | 1 << m;
    doubtful = doubtful | (held && since_claim[_pid] == TERM && renewing && is_watched) << m;
    for (i : 0 .. WRITERS - 1) {
        unchanged[i] = unchanged[i] & ~(1 << m)
    }
    i = 0
}

inline open_fence() {
    since_claim[_pid] = since_start[_pid];
    since_start[_pid] = TERM;
    for (i : 0 .. WRITERS - 1) {
        assert(i == _pid || since_claim[i] == TERM || since_claim[_pid] == TERM)
    }
    i = 0; won = 0; written = 0; held = true; renewing = false
}

active [WRITERS] proctype writer() {
    byte m, i, won, written, doubtful;
    bit held, renewing, waited;
    atomic { unchanged[_pid] = ALL; since_look[_pid] = 0 }
contest:
    EACH_MEMBER(bid[m] = ME);
    waited = !held && since_look[_pid] == TERM;
    EACH_MEMBER(won = won | (bid[m] == ME && FREE) << m);
end_not_free:
    atomic { QUORUM(won) -> since_start[_pid] = 0; unchanged[_pid] = 0; since_look[_pid] = TERM; waited = 0 }
    EACH_MEMBER(put_claim(true));
    atomic { written = written & won; won = 0 }
#ifdef NO_SECOND_LOOK
    won = written;
#else
    EACH_MEMBER(won = won | (bid[m] == ME && HAS(written)) << m);
#endif
end_outbid:
    atomic { QUORUM(won) -> open_fence() }
end_lapsed:
    do
    :: atomic { since_claim[_pid] < TERM -> since_start[_pid] = 0; renewing = true }
        EACH_MEMBER(put_claim(true));
#ifdef REGAIN
        /* Until it is flushed, a claim may be sent again. */
        EACH_MEMBER(HAS(written) -> put_claim(WATCHES_FLUSH));
#endif
        if
#ifdef RENEW_AFTER_LAPSE
        :: atomic { KEEPS(written) -> open_fence() }
#else
        :: atomic { KEEPS(written) && since_claim[_pid] < TERM -> open_fence() }
#endif
        :: d_step { since_start[_pid] = TERM; written = 0; renewing = false }
        fi
    :: atomic { since_claim[_pid] < TERM -> since_claim[_pid] = TERM; released[ME] = ALL & ~doubtful }
        break
#ifdef REGAIN
    :: since_claim[_pid] == TERM -> goto contest
#endif
    od
}

active proctype clock() {
    byte i;
end:
    do
    :: d_step {
        for (i : 0 .. WRITERS - 1) {
            AGE(since_look); AGE(since_start); AGE(since_claim)
        }
        i = 0
    }
    od
}
