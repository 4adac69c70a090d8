/* One doorbell across a reset: hr_drive_ring() against src/queue/nvme/recovery.c. The ring's own turns let
 * one thread ring at a time, so one process stands for them all. */
#define RINGS 4

byte noted;          /* the note's position, */
bit ringing, skipped; /* and its flags */
bit shut;
byte doorbell; /* what the controller has */
bit stopped, recovered;

/* A doorbell only moves forward, never repeats a value, and is left alone during a reset. */
#define RING(position) assert(!stopped && position > doorbell); doorbell = position

active proctype threads() {
    byte position;
    bit found_shut;
    do
    :: position == RINGS -> break
    :: else ->
        position++;
#ifndef RING_UNANNOUNCED
        ringing = 1;
#endif
        found_shut = shut;
        if
        :: atomic { !found_shut -> RING(position) }
        :: found_shut
        fi;
        atomic { noted = position; skipped = found_shut; ringing = 0 }
    od;
    recovered;
    assert(doorbell == RINGS)
}

#define SETTLE atomic { !ringing -> seen = noted; was_skipped = skipped }

active proctype host() {
    byte known, seen;
    bit was_skipped;
    shut = 1;
    SETTLE;
    stopped = 1;
    SETTLE;
    atomic { known = seen; doorbell = known; stopped = 0 } /* wound forward */
    do
    :: SETTLE;
        if
        :: atomic { was_skipped && seen != known -> known = seen; RING(known) }
        :: else
        fi;
        shut = 0;
        SETTLE;
#ifdef OPEN_ONCE
        break
#else
        if
        :: !was_skipped || seen == known -> break
        :: else -> shut = 1
        fi
#endif
    od;
    recovered = 1
}
