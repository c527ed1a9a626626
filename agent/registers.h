/* A thread's registers at a probe, and the calling convention. Freestanding.
 *
 * A port supplies:
 *   struct registers             the general registers; the pc is the probed instruction's
 *                                original address
 *   registers_pc, registers_sp
 *   registers_argument           a call's nth integer argument, n < REGISTER_ARGUMENTS
 *   registers_syscall_argument   the same for a system call
 *   registers_syscall_number     just before a system call
 *   registers_result             a call's integer result
 *   registers_goroutine          the running goroutine, in Go's code
 *   return_address_place, stack_argument_place
 *                                where a call has these, given its stack pointer
 *   struct saved_arguments       a call's arguments as they were at its entry, with `general`, an
 * array of the first SAVED_REGISTERS by DWARF's numbers saved_arguments_sp */
#pragma once
#include "agent/arch_registers.h"
#include "base/abi.h"
