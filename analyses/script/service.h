/* The service "script", which runs a compiled D script on any number of processes, or none. Its
 * config is a struct session_plan, of whose sink only is_terminal is read. It reaches another
 * command's daemon as a recipe, and can only start a trace.
 *
 * It publishes the event "script", with a "kind" that is an enum delivery and the bytes as its
 * payload. Its last event is "script-end", with the "status" to exit with. */
#pragma once

struct service;

extern const struct service script_service;
