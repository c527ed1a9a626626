/* What kernel/inspector.bpf.c answers. */
#pragma once
#include <stdint.h>

struct inspector_answer {
	uint64_t number;
	uint8_t bytes[512];
};
