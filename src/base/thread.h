/* Threads of our own. */
#pragma once

#include "base/compiler.h"
#include "base/lock.h"

/* Detached, and with every signal blocked: the program's signals are for the program's threads. */
bool thread_start(void *(*run)(void *argument), void *argument);

/* For use at exit: exit() in a signal handler can find its own thread holding the lock. */
bool thread_lock_within_a_second(struct lock *lock);

/* Calls it on this thread, but on another stack where this one is nearly used up. */
void thread_call_with_stack(void (*function)(void));
