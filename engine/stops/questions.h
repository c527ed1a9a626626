/* The questions that the agent asks through a thread's block, while that thread waits. */
#pragma once
#include "engine/state/tracee.h"

void questions_answer(struct tracee *tracee); /* if it has one */
