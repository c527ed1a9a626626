/* A script on traced processes, as the service "script". Its config is a struct session_plan, of
 * whose sink only is_terminal is read.
 *
 * It publishes "script", with a "kind" that is an enum delivery and the bytes as its payload, and
 * last of all "script-end", with the "status" to exit with. */
#pragma once

struct service;

extern const struct service script_service;
