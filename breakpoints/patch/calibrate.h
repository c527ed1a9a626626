/* Measures the clock, and what probes cost, by running the agent in this process. */
#pragma once

struct agent_config;

/* Sets use_counter, ns_per_tick and costs. Takes about two milliseconds. */
void calibrate(struct agent_config *config);
