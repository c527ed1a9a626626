/* A service for a trace that does not follow children. It warns if the children are doing the work
 * while the targets are idle, as under a server's master process or a wrapper script. */
#pragma once
#include "daemon/service.h"

/* Its configuration is the pid_vec of the targets. */
extern const struct service children_service;
