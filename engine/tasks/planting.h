/* The steps of a task that change the target: mapping memory, and planting what was planned. */
#pragma once
#include "engine/state/task.h"
#include "engine/tasks/hold_all.h"

/* These leave task->step as it is if the step must be tried again. */
void planting_allocate(struct space_task *task);
void planting_plant(struct space_task *task);

/* hold_all, after which it seizes and holds any thread that was missed at the attach. */
enum holding planting_hold(struct space *space, enum hold_purpose purpose);
void planting_give_slots(struct space *space); /* to the threads that are held */
