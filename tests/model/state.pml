/* What threads share, as in impl/state.h: one cache set, one queue pair and one store.
 *
 * An atomic or d_step block stands for one atomic instruction and the private work around it, or
 * for neighbouring steps that one lock covers. A look at a whole set is one step too. */

#define NONE 7
#define DEPTH (CREDITS + 1)
#define ME (1 << _pid)

/* A line's contents name their key and count its writes, so wrong and old data both show. */
#define FIRST_DATA(key) (16 * (key + 1))

typedef Line {
    /* The word. */
    byte key = NONE;
    byte pins;
    bit valid, busy, dirty, writing;
    /* The list of waiting pieces: whether it is open, and a set of threads for each kind. */
    bit open;
    byte readers, writers, watchers;
    byte mark = NONE;
    byte data
}

typedef Slot {
    bit taken;
    bit held; /* by the controller */
    bit writes, failed;
    byte line, key, staging, issuer
}

Line lines[WAYS];
Slot slots[SLOTS];

/* The set's version: whether it is odd, and the threads for which it is still what they read. */
bit set_locked;
byte version_current;

short credits = CREDITS;
byte reserved, published, doorbell, reaped;
bit reaping;
/* Slot numbers. An empty entry stands for an old phase tag. */
byte commands[DEPTH] = NONE;
byte completions[DEPTH] = NONE;

byte store[KEYS];
/* The threads whose request has ended, and those of them for which it failed. */
byte ended, refused;

/* For the assertions only: what a plain array would hold. */
byte newest[KEYS];

/* Tests of a way that the set lacks read the last way again. */
#define WAY(way) (way < WAYS -> way : WAYS - 1)
#define ANY_WAY(test) (test(0) || test(WAY(1)) || test(WAY(2)))
#define CHOOSE_WAY(test, chosen) \
    if \
    :: test(0) -> chosen = 0 \
    :: WAYS > 1 && test(WAY(1)) -> chosen = 1 \
    :: WAYS > 2 && test(WAY(2)) -> chosen = 2 \
    fi

/* The two ways in which bytes leave or enter a pinned line. Both check that it is not stale. */
inline read_line(line, wanted) {
    assert(lines[line].data == newest[wanted])
}

inline write_line(line, wanted) {
    read_line(line, wanted);
    lines[line].data++;
    newest[wanted]++
}
