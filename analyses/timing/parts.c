#include "analyses/timing/parts.h"

#include "analyses/timing/kernel_rows.h"
#include "base/error.h"
#include "daemon/service.h"
#include "engine/loaded.h"

bool time_is_kernel_row(uint32_t id)
{
	return id > KERNEL_NUMBERS;
}

static bool is_for_kernel(const struct time_parts *parts, uint32_t number)
{
	return !parts->timing || number > KERNEL_NUMBERS;
}

static bool names_kernel(const struct time_parts *parts, const char *text)
{
	if (!kernel_rows_is_pattern(text))
		return false;
	struct loaded loaded = loaded_read(host_engine(parts->host));
	pid_vec pids = {0};

	vec_foreach (process, &loaded.processes)
		vec_push(&pids, process->pid);
	bool has_namesake = kernel_rows_has_namesake(&pids, host_command(parts->host));

	vec_free(&pids);
	loaded_free(&loaded);
	return !has_namesake;
}

uint32_t time_add_pattern(const struct time_parts *parts, const char *text, struct error *err)
{
	return !parts->timing || names_kernel(parts, text)
	               ? kernel_rows_add_pattern(parts->kernel, text, false, err)
	               : timing_add_pattern(parts->timing, text, err);
}

uint32_t time_add_callees(const struct time_parts *parts, uint32_t id, struct error *err)
{
	return is_for_kernel(parts, id) ? kernel_rows_add_callees(parts->kernel, id, err)
	                                : timing_add_callees(parts->timing, id, err);
}

void time_request_rows(const struct time_parts *parts, uint32_t number, timing_ids *out)
{
	if (is_for_kernel(parts, number))
		kernel_rows_of_request(parts->kernel, number, out);
	else
		timing_request_rows(parts->timing, number, out);
}

void time_withdraw(const struct time_parts *parts, uint32_t number)
{
	if (is_for_kernel(parts, number))
		kernel_rows_withdraw(parts->kernel, number);
	else
		timing_withdraw(parts->timing, number);
}

bool time_change(const struct time_parts *parts, uint32_t id, enum timing_action action,
                 struct error *err)
{
	return is_for_kernel(parts, id) ? kernel_rows_change(parts->kernel, id, action, err)
	                                : timing_change(parts->timing, id, action, err);
}

void time_reset_row(const struct time_parts *parts, uint32_t id)
{
	if (is_for_kernel(parts, id))
		kernel_rows_reset(parts->kernel, id);
	else
		timing_reset_row(parts->timing, id);
}

bool time_arm(const struct time_parts *parts, struct error *err)
{
	return (!parts->timing || engine_arm(host_engine(parts->host), err)) &&
	       kernel_rows_arm(parts->kernel, err);
}
