/* What a script needs to know of the processor. Freestanding.
 *
 * A port supplies:
 *   script_register, script_vector        uregs[] and the vector registers
 *   script_set_place, script_set_result   to make up the registers of a probe that has none
 *   script_cpu, script_thread_pointer
 *   script_may_run_frameless              whether the processor is as compiled code expects it */
#pragma once
#include "agent/consumers/arch_script.h"
