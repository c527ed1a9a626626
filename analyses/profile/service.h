/* The service "profile": a sampler whose stacks are counted. */
#pragma once
#include "daemon/service.h"
#include "sampler/sampler.h"

struct profile_config {
	uint64_t hz; /* 0 for the default */
	bool wall, native;
	enum sampler_method method;
	enum sample_grouping grouping;
};

extern const struct command profile_command;
extern const struct service profile_service;
