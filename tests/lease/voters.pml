/* A sole writer changes the members, as in src/backend/volume/label_commit.c and members.c. Any of its writes
 * may fail, and it may crash after any. No two sides of a partition may then both let a writer start.
 *
 * The masks are of drives, so a member's replacement has a bit of its own. */
#define DRIVES 5
#define ALL ((1 << DRIVES) - 1)
#define COUNT(mask) (((mask) & 1) + ((mask) >> 1 & 1) + ((mask) >> 2 & 1) + ((mask) >> 3 & 1) + ((mask) >> 4 & 1))
#define MAJORITY(of, mask) (2 * COUNT((of) & (mask)) > COUNT(of))
#define HALF(of, mask) (2 * COUNT((of) & (mask)) == COUNT(of))
#define STARTS(v, o, mask) (MAJORITY(v, mask) || (HALF(v, mask) && (o) && !((o) & ~(mask))))
#ifdef ANY_HALF
#define GOES_ON (MAJORITY(voters, present) || HALF(voters, present))
#else
#define GOES_ON (MAJORITY(voters, present) || (HALF(voters, present) && owners & present))
#endif
#ifdef NO_ORDER
#define FIRST ALL
#else
#define FIRST (listed == voters -> ALL : owners)
#endif

/* Each drive's newest label. Its owners are the voters that it calls present. */
byte rank[DRIVES], its_voters[DRIVES], its_owners[DRIVES];
/* The writer's */
byte epoch, voters, owners, listed, present, began_with, turn, d;
hidden byte side, i, here, there;

inline check() {
    for (side : 1 .. ALL / 2) {
        here = DRIVES; there = DRIVES;
        for (i : 0 .. DRIVES - 1) {
            if
            :: rank[i] && side >> i & 1 && (here == DRIVES || rank[i] > rank[here]) -> here = i
            :: rank[i] && !(side >> i & 1) && (there == DRIVES || rank[i] > rank[there]) -> there = i
            :: else
            fi
        }
        assert(here == DRIVES || there == DRIVES || !STARTS(its_voters[here], its_owners[here], side) ||
               !STARTS(its_voters[there], its_owners[there], ALL & ~side))
    }
    skip
}

inline write_to(drives) {
    do
    :: d_step { d < DRIVES && ((drives) & present) >> d & 1 ->
        rank[d] = epoch; its_voters[d] = listed; its_owners[d] = listed & began_with; check(); d++ }
    :: d_step { d < DRIVES -> present = present & ~((drives) & 1 << d); d++ }
    :: atomic { d == DRIVES -> d = 0; break }
    od
}

/* Makes `listed` the voters. A round starts again if a member is lost in it. */
inline commit() {
#ifdef NO_OLD_QUORUM
    voters = listed;
#endif
    do
    :: !GOES_ON -> goto end
    :: atomic { GOES_ON -> epoch++; began_with = present }
        turn = FIRST;
        write_to(turn);
        turn = (present == began_with -> ALL & ~turn : 0);
        write_to(turn);
        if
        :: atomic { present == began_with -> voters = listed; owners = listed & present; break }
        :: else
        fi
    od
}

active proctype writer() {
    byte old, newcomer;
    atomic {
        if
        :: voters = 3 :: voters = 7 :: voters = 15
        fi;
        if
        :: owners = voters
        :: owners = voters >> 1
        :: voters == 15 -> owners = 3
        fi;
        for (d : 0 .. COUNT(voters) - 1) {
            rank[d] = 1 + (owners >> d & 1);
            its_voters[d] = voters;
            its_owners[d] = (owners >> d & 1 -> owners : voters)
        }
        d = 0; epoch = 2; listed = voters; present = owners; newcomer = voters + 1
    }
    if
    :: present = voters /* The absent ones are back. */
    :: atomic { listed = listed | newcomer; present = present | newcomer }
    :: voters == 7 -> /* So are two that were given up. */
        present = present | 24;
#ifndef ALL_VOTES_AT_ONCE
        listed = listed | 8;
        commit();
#endif
        listed = listed | present & 24
    :: if :: old = 1 :: old = newcomer >> 1 fi;
#ifndef NO_DISMISSAL
        atomic { epoch++; listed = voters & ~old | newcomer; began_with = present | newcomer }
        write_to(old);
#endif
#ifndef LOST_MEMBER_VOTES
        if
        :: atomic { !(present & old) -> listed = voters & ~old }
            commit()
        :: else
        fi;
#endif
        atomic {
            /* The writer counts slots, so the newcomer has whatever the old member still had. */
            voters = (voters & old -> voters & ~old | newcomer : voters);
            owners = (owners & old -> owners & ~old | newcomer : owners);
            listed = voters | newcomer; present = present & ~old | newcomer
        }
    fi;
    commit();
end:
    skip
}
