/* The hook: the port's assembly that a trampoline calls. It saves registers, finds the thread's
 * slot and runs the agent. Freestanding.
 *
 * A port supplies:
 *   struct saved, struct kept   the registers that every hook saves, and the rest of them
 *   enum hook_way               the hook's entry points, WAY_GENERAL among them
 *   struct agent_labels         the places in the assembly that the daemon must know */
#pragma once
#include "agent/arch_hook.h"
