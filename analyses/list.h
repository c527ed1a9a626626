/* The list of analyses. */
#pragma once

struct service;

/* Those that have a command or that a client may open on a running trace, and then NULL. */
extern const struct service *const services[];
