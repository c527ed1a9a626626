/* The agent's code, embedded in sonde. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "agent/local.h"

const uint8_t *agent_image(size_t *size);
const struct agent_labels *agent_labels(void);
