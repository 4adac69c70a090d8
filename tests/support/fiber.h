/* Coroutines. ThreadSanitizer takes each for a thread, and a switch orders nothing between them. */
#ifndef TESTS_SUPPORT_FIBER_H
#define TESTS_SUPPORT_FIBER_H

#include <stdbool.h>
#include <stddef.h>
#include <ucontext.h>

#if FIBERS_ARE_CHECKED
#include <sanitizer/tsan_interface.h>
#define FIBER_TELL(call) call
#else
#define FIBER_TELL(call) (void)0
#endif

typedef struct fiber {
    ucontext_t context;
    void *checked;  /* the sanitizer's record */
    void *place[5]; /* for __builtin_longjmp() */
    bool has_place;
} fiber;

/* `start` must not return. */
static inline void fiber_create(fiber *made, void *stack, size_t bytes, void (*start)(void)) {
    made->has_place = false;
    getcontext(&made->context);
    made->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(&made->context, start, 0);
    FIBER_TELL(made->checked = __tsan_create_fiber(0));
}

/* Makes the calling thread a fiber that others can switch back to. */
static inline void fiber_adopt(fiber *caller) {
    caller->checked = NULL;
    FIBER_TELL(caller->checked = __tsan_get_current_fiber());
}

static inline void fiber_destroy(fiber *ended) {
    FIBER_TELL(__tsan_destroy_fiber(ended->checked));
    ended->checked = NULL;
}

/* swapcontext() makes a system call for the signal mask, which would be most of these tests' time.
 * The compilers' own jump makes none, but not all targets have it. */
#ifdef __x86_64__

/* It may not share a function with __builtin_setjmp(), and the sanitizer must not see a call that
 * never returns. */
#ifdef __clang__
__attribute__((disable_sanitizer_instrumentation))
#endif
__attribute__((noinline, unused)) static void
fiber_resume(fiber *to) {
    FIBER_TELL(__tsan_switch_to_fiber(to->checked, __tsan_switch_to_fiber_no_sync));
    if (to->has_place)
        __builtin_longjmp(to->place, 1);
    setcontext(&to->context);
}

__attribute__((noinline, unused)) static void fiber_switch(fiber *from, fiber *to) {
    from->has_place = true;
    if (!__builtin_setjmp(from->place))
        fiber_resume(to);
    /* Without this, clang 19 makes that a tail call, which overwrites the registers saved here. */
    __asm__ volatile("" ::: "memory");
}

#else

static inline void fiber_switch(fiber *from, fiber *to) {
    FIBER_TELL(__tsan_switch_to_fiber(to->checked, __tsan_switch_to_fiber_no_sync));
    swapcontext(&from->context, &to->context);
}

#endif

static inline void fiber_release(void *token __attribute__((unused))) {
    FIBER_TELL(__tsan_release(token));
}

static inline void fiber_acquire(void *token __attribute__((unused))) {
    FIBER_TELL(__tsan_acquire(token));
}

#endif
