/* The service "script" on the kernel engine, for a script that was compiled with the option
 * in_kernel. Its config and its events are those of analyses/script/service.h. */
#pragma once

struct service;

extern const struct service kernel_script_service;
