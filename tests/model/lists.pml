/* One channel of src/queue/channels.h: rows/list.h against queue/engine/lists.c. Three warps take tickets
 * for it, and two engine threads look at it. A warp may give its list up at any moment.
 *
 * Writers write newer and newer versions of one line, one at a time, as the line's WRITING bit has
 * them do. A reader asks for a row that is named by its own number. */
#define WARPS 3
#define THREADS 2
#define READ 1
#define WRITE 2

/* Device memory */
byte next_ticket, turn, last;
bit abandoned;

/* Host memory. 0 is a header or an entry that has not arrived. */
byte header, entry, staging;
byte replied, started, cancelled;
bit served;

bit writing;
byte stored, newest; /* versions of the line */

#define ROW_OF(warp) (100 + warp)

inline await_reply(number, done) {
    if
    :: atomic { replied == number -> done = served }
#ifdef TAKE_ANY_REPLY
    :: atomic { replied > 0 -> done = served }
#endif
    :: cancelled = number;
        if
#ifndef IGNORE_STARTED
        :: started == number -> atomic { replied == number -> done = served }
        :: else -> gave_up = 1
#else
        :: gave_up = 1
#endif
        fi
    fi
}

active [WARPS] proctype warp() {
    byte ticket, number, kind, version, data;
    bit gave_up, done;
    if
    :: kind = READ
    :: atomic { !writing -> writing = 1; kind = WRITE; version = newest + 1 }
    fi;
    atomic { ticket = next_ticket; next_ticket++ }
    atomic { turn == ticket -> number = last; gave_up = abandoned }
#ifdef REUSE_ABANDONED
    gave_up = 0;
#else
    gave_up = gave_up && replied != number;
#endif
    if
    :: !gave_up ->
        if
        :: kind == WRITE -> staging = version; entry = _pid + 1; header = kind
        :: kind == READ -> entry = _pid + 1; header = kind
        :: kind == READ -> header = kind; entry = _pid + 1 /* No fence orders these two. */
        fi;
        number++;
        await_reply(number, done);
        if
        :: atomic { done && kind == READ -> data = staging; assert(data == ROW_OF(_pid + 1)) }
        :: else
        fi
    :: else
    fi;
    atomic { last = number; abandoned = gave_up; turn++ }
    if
    :: kind == WRITE ->
        atomic {
            stored = (done -> stored : version); /* A command takes over. */
            newest = version;
            data = stored;
            assert(data == newest);
            writing = 0
        }
    :: else
    fi
}

active [THREADS] proctype engine() {
    byte kind, row, number, data;
    bit serves;
end:
    do
    :: atomic { header -> kind = header; header = 0 }
        row = entry;
        if
#ifndef TRUST_HEADER
        :: atomic { !row -> header = kind; kind = 0 }
#endif
        :: else ->
            atomic { entry = 0; number = replied + 1 }
            if
            :: kind == READ -> atomic { staging = ROW_OF(row); serves = 1 }
            :: kind == WRITE ->
#ifdef LOOK_THEN_START
                serves = cancelled != number;
                started = number;
#else
                started = number;
                serves = cancelled != number;
#endif
                if
                :: atomic { serves -> data = staging; assert(data > newest); stored = data }
                :: else
                fi
            :: skip /* The row is not in RAM, or there is no room. */
            fi;
            atomic {
                replied = number;
                served = serves;
                kind = 0; row = 0; number = 0; data = 0; serves = 0
            }
        fi
    od
}
