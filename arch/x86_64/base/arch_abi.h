/* x86-64's side of base/abi.h. */
#pragma once

#define ELF_MACHINE EM_X86_64
#define MIN_PAGE_BYTES 4096
#define RED_ZONE_SIZE 128
#define JUMP_SIZE 5
#define CALL_PUSH_SIZE 8
#define SHADOW_STACK_STATUS "x86_Thread_features:\tshstk"
