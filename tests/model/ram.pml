/* One line between the cache, the row tier and the file: rows/evict.h, impl/cache/writeback.h and src/backend/ram.
 * Its bytes are a version number. A kernel reads it, writes it or writes it through; a batch offloads
 * or evicts it; a third thread flushes it or reads past the cache; and the drain runs at any time.
 * A step under a shard's lock is atomic. */
#define CALLS 3
#define VERSIONS 2

/* The cache */
byte cached, pins;
bit valid, dirty, writing;
byte landings;

/* The row tier */
mtype = { ABSENT, LOADING, CLEAN, DIRTY };
mtype state = ABSENT;
byte kept, tokens; /* A LOADING line keeps its token. */
bit draining;
bit pass_wanted, pass_ended, pass_failed; /* for the flush */

byte file, newest;

#define UNWRITTEN (state == DIRTY || draining)
#define DROP state = ABSENT; kept = 0

/* A list's read, or a command's. Only a command keeps the line, and only of a file that does not
 * fit. */
inline read_store(data, token) {
    if
    :: atomic { state == CLEAN || state == DIRTY -> data = kept }
    :: else ->
        if
        :: atomic {
            (state == ABSENT || state == LOADING) -> state = LOADING; tokens++; token = tokens;
            kept = token
        }
        :: skip
        fi;
        data = file;
        atomic {
            if
#ifdef IGNORE_TOKEN
            :: token && state == LOADING -> state = CLEAN; kept = data
#else
            :: token && state == LOADING && kept == token -> state = CLEAN; kept = data
#endif
            :: else
            fi;
            token = 0
        }
    fi
}

#define LAND atomic { writing = 0; landings++; data = 0 }

/* A write-back's command: start_write() and end_relay(). */
inline write_by_command(data) {
    atomic {
#ifndef OVERTAKE_DRAIN
        !draining;
#endif
        if
#ifndef DROP_DIRTY_FIRST
        :: state == DIRTY -> kept = data
#endif
        :: else -> DROP
        fi
    }
    file = data;
#ifndef DROP_ONLY_FIRST
    atomic {
        if
        :: !draining -> DROP
        :: else
        fi
    }
#endif
    LAND
}

/* hr_write_out(), with the line pinned. It starts a write-back, or joins one that misses nothing. */
inline write_out(data) {
    if
    :: atomic { dirty && !writing -> writing = 1; dirty = 0; data = cached }
        write_by_command(data)
    :: atomic { !dirty && writing -> data = landings }
        atomic { landings != data -> data = 0 }
    :: !dirty && !writing
    fi
}

#define EXPECT(found) atomic { data = found; assert(data == newest); data = 0 }

active proctype kernel() {
    byte calls, data, token;
    do
    :: calls == CALLS -> break
    :: atomic { calls < CALLS -> calls++; pins++ }
        if
        :: !valid -> read_store(data, token); atomic { cached = data; valid = 1 }
        :: else
        fi;
        EXPECT(cached);
        if
        :: pins--
        :: atomic { newest < VERSIONS -> newest++; cached = newest; dirty = 1 }
            if
            :: pins--
            :: write_out(data); pins--; EXPECT(file)
            fi
        fi
    od
}

#ifdef OFFLOAD_WHEN_PINNED
#define MAY_OFFLOAD true
#else
#define MAY_OFFLOAD pins == 1
#endif

active proctype batch() {
    byte data;
end:
    do
    :: atomic { valid && !pins && !dirty && !writing -> valid = 0; cached = 0 }
    :: atomic { dirty && !writing -> pins++ }
        if
#ifdef CLEAN_AFTERWARDS
        :: atomic { dirty && !writing && MAY_OFFLOAD -> writing = 1 }
            dirty = 0;
#else
        :: atomic { dirty && !writing && MAY_OFFLOAD -> writing = 1; dirty = 0 }
#endif
            data = cached;
            if
            :: atomic { state = DIRTY; kept = data } LAND
            :: write_by_command(data) /* The list was not served. */
            fi
        :: atomic { dirty && !writing -> writing = 1; dirty = 0; data = cached }
            write_by_command(data)
        :: !dirty || writing
        fi;
        pins--
    od
}

active proctype other() {
    byte data, token, oldest;
#ifdef FLUSH
    atomic { oldest = newest; pins++ }
    write_out(data);
    pins--;
    if
    :: UNWRITTEN -> pass_wanted = 1; pass_ended
    :: else
    fi;
    data = (pass_failed -> oldest : file);
#else
    /* Neither a refused newcomer nor an uncached read goes to the store for a line that is cached. */
end:
    atomic { !valid -> oldest = newest }
    read_store(data, token);
#endif
    assert(data >= oldest)
}

active proctype drain() {
    byte data;
    bit asked, failed;
end:
    do
    :: atomic { state == CLEAN -> DROP } /* CLOCK */
    :: atomic { state == DIRTY || pass_wanted -> asked = pass_wanted; pass_wanted = 0 }
        if
        :: atomic { state == DIRTY -> state = CLEAN; draining = 1; data = kept }
            if
            :: file = data; draining = 0
#ifdef FORGET_FAILURE
            :: atomic { draining = 0; failed = 1 }
#else
            :: atomic { state = DIRTY; draining = 0; failed = 1 }
#endif
            fi
        :: else
        fi;
        atomic {
            pass_failed = pass_failed || asked && failed;
            pass_ended = pass_ended || asked;
            asked = 0; failed = 0; data = 0
        }
    od
}
