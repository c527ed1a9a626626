#include "breakpoints/patch/agent_image.h"

#ifndef AGENT_FILE
#define AGENT_FILE "build/agent.bin"
#endif

__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        "agent_image_start: .incbin \"" AGENT_FILE "\"\n"
        "agent_image_end:\n"
        ".popsection");

extern const uint8_t agent_image_start[] __attribute__((visibility("hidden")));
extern const uint8_t agent_image_end[] __attribute__((visibility("hidden")));

const uint8_t *agent_image(size_t *size)
{
	*size = (uintptr_t)agent_image_end - (uintptr_t)agent_image_start;
	return agent_image_start;
}

const struct agent_labels *agent_labels(void)
{
	return (const struct agent_labels *)agent_image_start;
}
