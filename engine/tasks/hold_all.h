/* Holding every thread of an address space, without keeping any of them waiting for one that cannot
 * stop.
 *
 * A thread in an uninterruptible wait, as for a disk, has been asked to stop, and so cannot run its
 * own code before it does. It is passed over if nothing is to change at the place where it will go
 * on. Otherwise the space stalls: the others are resumed, and the task tries again later. */
#pragma once
#include "engine/state/tracee.h"

enum hold_purpose {
	HOLD_TO_PLANT,
	HOLD_TO_PLANT_TRAPS,
	HOLD_TO_REMOVE,
};

enum holding {
	HOLD_DONE,
	HOLD_NOBODY, /* the space has no thread left */
	HOLD_LATER,  /* the threads run on; try again once hold_all_may_begin */
};

/* This turns the stop loop until they are held. */
enum holding hold_all(struct space *space, enum hold_purpose purpose);
void hold_all_release(struct space *space);

/* If this is false, the stop loop is woken when that may have changed. */
bool hold_all_may_begin(struct space *space);
void hold_all_forget_stall(struct space *space);

/* Writes a clause about the thread that holds things up, and notes that the user has been told. */
void hold_all_explain_stall(struct stall *stall, char *text, size_t size);
