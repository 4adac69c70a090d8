/* Threads that make device calls, with no service kernel. docs/guarantees.md says what this shows.
 * Define one scenario, and at most one of the faults that CMakeLists.txt lists. */

#define READ 1
#define WRITE 2
#define READ_ASYNC 4 /* Nobody ever waits for the asynchronous calls. */
#define WRITE_ASYNC 8
#define WRITE_THROUGH 16
#define EVERY_CALL 31

#if defined(FULL_RING)
#define THREADS 3
#define WAYS 3
#define KEYS 3
#define CREDITS 2
#define SLOTS 3
#define FAILURES 0
#define CALL_COUNT 1
#define CALLS (_pid == THREADS -> READ : READ_ASYNC)
#define MAY_WANT(key) (key == _pid - 1)
#elif defined(ONE_LINE)
#define THREADS 2
#define WAYS 1
#define KEYS 2
#define CREDITS 1
#define SLOTS 1
#define FAILURES 1
#define CALL_COUNT (_pid == 1 -> 2 : 1)
#define CALLS EVERY_CALL
#define MAY_WANT(key) (key < KEYS)
#elif defined(TWO_LINES)
#define THREADS 2
#define WAYS 2
#define KEYS 3
#define CREDITS 2
#define SLOTS 2
#define FAILURES 0
#define CALL_COUNT 2
#define CALLS (_pid == 1 -> WRITE_ASYNC | WRITE_THROUGH : READ)
#define MAY_WANT(key) (key < KEYS)
#elif defined(SHORT_RING)
#define THREADS 2
#define WAYS 2
#define KEYS 3
#define CREDITS 1
#define SLOTS 2
#define FAILURES 0
#define CALL_COUNT 2
#define CALLS (_pid == 1 -> WRITE_ASYNC : READ)
#define MAY_WANT(key) (key < KEYS)
#endif

#include "state.pml"
#include "ring.pml"
#include "cache.pml"

/* hr_job_step_cached(). A span or an element takes the same steps as READ or WRITE. */
inline call_once() {
    hit();
    obtain();
    if
    :: call == READ_ASYNC -> defer(readers)
    :: call == WRITE_ASYNC -> defer(writers)
    :: else
    fi;
    if
    :: deferred
    :: else ->
        settle();
        if
        :: !lines[way].valid /* The fill failed. */
        :: d_step { lines[way].valid && call & (READ | READ_ASYNC) -> read_line(way, key) }
        :: d_step {
                lines[way].valid && !(call & (READ | READ_ASYNC)) ->
                write_line(way, key);
                written = (call == WRITE_THROUGH -> newest[key] : 0)
            }
            lines[way].dirty = 1;
            if
            :: written -> write_out()
            :: else
            fi
        fi
    fi;
    atomic { lines[way].pins--; way = NONE; deferred = 0; call = 0 }
    do /* hr_wait() for a write-through */
    :: d_step { !written -> key = 0 } break
    :: d_step {
            ended & ME ->
            assert(refused & ME || store[key] >= written);
            ended = ended & ~ME; refused = refused & ~ME; written = 0
        }
    :: reap_if(written && !(ended & ME))
    od
}

proctype thread() {
    byte calls, call, key, way = NONE, written, id, position;
    byte done, completed, readers, writers, watchers;
    bit started, clean, rings, deferred;
    do
    :: calls == CALL_COUNT -> break
    :: atomic {
            calls < CALL_COUNT -> calls++;
            if
            :: CALLS & READ -> call = READ
            :: CALLS & WRITE -> call = WRITE
            :: CALLS & READ_ASYNC -> call = READ_ASYNC
            :: CALLS & WRITE_ASYNC -> call = WRITE_ASYNC
            :: CALLS & WRITE_THROUGH -> call = WRITE_THROUGH
            fi;
            if
            :: MAY_WANT(0) -> key = 0
            :: MAY_WANT(1) -> key = 1
            :: MAY_WANT(2) -> key = 2
            fi
        }
        call_once()
    od
}

init {
    byte i;
    atomic {
        for (i : 0 .. KEYS - 1) {
            store[i] = FIRST_DATA(i);
            newest[i] = FIRST_DATA(i)
        }
        for (i : 1 .. THREADS) {
            run thread()
        }
        run controller()
    }
}
