/* The names of the indices of uregs[], which is laid out as ptrace's registers are up to SS. */
#pragma once
#include <sys/reg.h>

#define D_MACHINE_LIBRARY "arch/x86_64/d/library/machine.d"

#define D_REGISTER_CONSTANTS                                                                       \
	{"R_R15", R15}, {"R_R14", R14}, {"R_R13", R13}, {"R_R12", R12}, {"R_RBP", RBP},            \
	        {"R_RBX", RBX}, {"R_R11", R11}, {"R_R10", R10}, {"R_R9", R9}, {"R_R8", R8},        \
	        {"R_RAX", RAX}, {"R_RCX", RCX}, {"R_RDX", RDX}, {"R_RSI", RSI}, {"R_RDI", RDI},    \
	        {"R_RIP", RIP}, {"R_RFL", EFLAGS}, {"R_RSP", RSP}, {"R_PC", RIP}, {"R_SP", RSP},   \
	        {"R_FP", RBP}, {"R_PS", EFLAGS}, {"R_R0", RAX}, {"R_EAX", RAX}, {"R_EBX", RBX},    \
	        {"R_ECX", RCX}, {"R_EDX", RDX}, {"R_ESI", RSI}, {"R_EDI", RDI}, {"R_EBP", RBP},    \
	        {"R_ESP", RSP}, {"R_EIP", RIP}, {"R_EFL", EFLAGS}, {"R_CS", CS}, {"R_SS", SS},     \
	        {"R_DS", SS + 1}, {"R_ES", SS + 2}, {"R_FS", SS + 3}, {"R_GS", SS + 4},            \
	        {"__R_CALL_0", RDI}, {"__R_CALL_3", R10}, {"R_ERR", ORIG_RAX},                     \
	        {"R_TRAPNO", SS + 5},                                                              \
	{                                                                                          \
		"R_R1", RDX                                                                        \
	}
