/* For a trace that follows no children: warns if they, and not the targets, are doing the work, as
 * under a server's master process or a wrapper script. */
#pragma once
#include "daemon/service.h"

/* Its configuration is the pid_vec of the targets. */
extern const struct service children_service;
