/* A pool gets a second journal, as in src/backend/volume/upgrade.c and takeover.c. Each opener reads any
 * quorum, and any commit may be cut short. One that knows of one journal heeds no flag, so nobody may
 * use the second until every quorum shows it. */
#define MEMBERS 3
#define OPENERS 3
#define ONE 0
#define ADDING 1 /* The label has two journals, and the old count. */
#define TWO 2
#define NEWER(a, b) (label[a] > label[b] -> label[a] : label[b])
#ifdef NO_OLD_COUNT
#define USABLE (seen != ONE)
#else
#define USABLE (seen == TWO)
#endif

byte label[MEMBERS];
bit leased[2], raised[2];
byte locked; /* the openers that have the label's lock */

inline read(to) {
    atomic { if :: to = NEWER(0, 1) :: to = NEWER(0, 2) :: to = NEWER(1, 2) fi }
}

inline commit(news) {
    atomic {
        for (m : 0 .. MEMBERS - 1) {
            if
            :: label[m] = (label[m] > news -> label[m] : news); reached++
            :: skip
            fi
        }
        m = 0
    }
    atomic { if :: 2 * reached > MEMBERS -> reached = 0 :: reached = 0; goto unlock fi }
}

active [OPENERS] proctype opener() {
    byte seen, again, m, reached;
    bit journal;
    read(seen);
    atomic {
        if
        :: !leased[0] -> journal = 0
        :: USABLE && !leased[1] -> journal = 1
        fi;
        leased[journal] = true
    }
    raised[journal] = seen != ONE;
    if
    :: seen != ONE && raised[!journal] -> goto leave
    :: else
    fi;
    read(again);
    atomic { if :: (again == ONE) != (seen == ONE) -> goto leave :: else -> again = 0; seen = 0 fi }
    atomic { locked++; assert(locked == 1) }
    raised[journal] = true;
    commit(ADDING);
    commit(TWO);
unlock:
    locked--;
leave:
    atomic { raised[journal] = false; leased[journal] = false; journal = 0; seen = 0; again = 0 }
}
