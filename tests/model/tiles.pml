/* The order of a tile's steps in rows/pin.h, and the workspace's lock. Two updates and a gather each
 * want any two of three keys, and there are two lines. A user's kernel holds lines as a gather does. */
#define LINES 2
#define NONE 255

byte key[LINES] = NONE, pins[LINES];
bit busy[LINES];
bit locked;

#define HAS_LINE(k) (key[0] == k || key[1] == k || !pins[0] || !pins[1])

/* Pins the key's line, or takes a free one to fill, or gets none. */
inline claim(i) {
    atomic {
        if
        :: want[i] != NONE && key[0] == want[i] -> line[i] = 0; pins[0]++
        :: want[i] != NONE && key[1] == want[i] -> line[i] = 1; pins[1]++
        :: else ->
            if
            :: want[i] != NONE && !pins[0] -> line[i] = 0
            :: want[i] != NONE && !pins[1] -> line[i] = 1
            :: else
            fi;
            if
            :: line[i] != NONE ->
                key[line[i]] = want[i]; pins[line[i]] = 1; busy[line[i]] = 1; fresh[i] = 1
            :: else
            fi
        fi
    }
}

#define FILL(i) atomic { if :: fresh[i] -> busy[line[i]] = 0; fresh[i] = 0 :: else fi }
#define SETTLE(i) (line[i] == NONE || !busy[line[i]])
#define RELEASE(i) \
    atomic { if :: line[i] != NONE -> pins[line[i]]--; line[i] = NONE; want[i] = NONE :: else fi }
#define UPDATES (_pid < 2)

active [3] proctype warp() {
    byte want[2], line[2] = NONE;
    bit fresh[2];
    atomic {
        if
        :: want[0] = 0
        :: want[0] = 1
        :: want[0] = 2
        fi;
        want[1] = (want[0] + 1 + _pid % 2) % 3
    }
    atomic { !UPDATES || !locked -> locked = locked || UPDATES }
    do
    :: want[0] == NONE && want[1] == NONE -> break
    :: else ->
        /* A tile that got nowhere waits for a line, holding none. */
        (want[0] != NONE && HAS_LINE(want[0])) || (want[1] != NONE && HAS_LINE(want[1]));
        claim(0);
#ifdef WAIT_WHILE_HOLDING
        FILL(0);
        want[1] == NONE || HAS_LINE(want[1]);
#endif
        claim(1);
#ifdef SETTLE_BEFORE_FILL
        fresh[0] || SETTLE(0);
        fresh[1] || SETTLE(1);
#endif
        FILL(0);
        FILL(1);
        SETTLE(0);
        SETTLE(1);
        RELEASE(0);
        RELEASE(1)
    od;
    locked = locked && !UPDATES
}
