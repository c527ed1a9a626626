/* Java's monitors, and the locks of java.util.concurrent. agent/consumers/locks_java.c is the other
 * half. */
#pragma once
#include "analyses/locks/private.h"

/* The probe for a function of libjvm.so's, by its symbol's name. Its id is 0 for most. */
union lock_probe locks_java_probe(const char *symbol);

/* ---- For the stack of such a function's call ---- */

/* Tells a wait for a lock from that of an idle thread. */
enum lock_stack_role locks_java_role(union lock_probe probe, const struct stack *stack);

/* Hides the machine's frames that only lead to the lock, and steps past Java's. */
void locks_java_edit_stack(struct stack *stack);

/* ---- For engine callbacks ---- */

/* Whether a stack that begins with the caller of a C library's function is in a wait for a lock. */
bool locks_java_is_waiting(struct locks *locks, const struct stack *stack);

/* Answers ASK_JAVA_LOCK. */
uint32_t locks_java_answer(struct locks *locks, struct tracee *tracee, const uint64_t args[4]);

/* Enters a wait that began before the tracing. The thread sleeps on `futex`, inside the function
 * that `stack` begins with the caller of, and the actor gives that stack's id. */
void locks_java_adopt(struct locks *locks, const struct lock_actor *actor, union lock_probe probe,
                      const struct stack *stack, uint64_t futex, bool is_timed);
