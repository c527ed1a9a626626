/* Providers that are tables of events. An event names the places where it fires, and has D for its
 * routines and its args[]. It is a probe only if this kernel has all that these name. */
#pragma once
#include "analyses/script/kernel_providers/places.h"
#include "analyses/script/provider.h"
#include "base/macros.h"

struct event_place {
	enum kernel_site_kind kind;
	const char *names; /* spaces separate those of different kernels */

	/* A word for each parameter up to the last that is read: the tag of the struct that it must
	 * point to, or "-" for anything. */
	const char *parameters;
	enum routine_stage stage;
	const char *routine;
	bool is_for_any_task;
	bool is_optional;
};

struct kernel_event_row {
	const char *name, *arguments;     /* the second is as struct provider's callback gives it */
	const struct event_place *places; /* ends with one that has no names */
};

struct event_provider {
	struct provider provider;
	uint32_t first_id;
	const struct kernel_event_row *events;
	size_t count;
	const char *absent; /* DTrace's other probes, which have no meaning in Linux */
	const char *remedy; /* for those */
};

/* A site is a macro for the first three members of a place. */
#define TRACEPOINT(names, parameters) KERNEL_TRACEPOINT, names, parameters
#define ENTRY(names, parameters) KERNEL_ENTRY, names, parameters
#define RETURN(names, parameters) KERNEL_RETURN, names, parameters

#define PLACE(...)                                                                                 \
	{                                                                                          \
		__VA_ARGS__                                                                        \
	}
#define BEFORE(site, ...) PLACE(site, STAGE_BEFORE, .routine = __VA_ARGS__)
#define FIRES(site, ...) PLACE(site, STAGE_FIRING, .routine = __VA_ARGS__)
#define AFTER(site, ...) PLACE(site, STAGE_AFTER, .routine = __VA_ARGS__)
#define ANY_TASK .is_for_any_task = true

#define EVENT(name, arguments, ...)                                                                \
	{                                                                                          \
		name, arguments, (const struct event_place[])                                      \
		{                                                                                  \
			__VA_ARGS__,                                                               \
			{                                                                          \
				0                                                                  \
			}                                                                          \
		}                                                                                  \
	}

#define EVENT_PROVIDER(title, id, table)                                                           \
	.provider = {.name = title,                                                                \
	             .offer = events_offer,                                                        \
	             .place = events_place,                                                        \
	             .arguments = events_arguments,                                                \
	             .explain = events_explain},                                                   \
	.first_id = id, .events = table, .count = ARRAY_SIZE(table)

void events_offer(struct search *search);
bool events_place(const struct search *search, const struct probe *probe, probe_place_vec *out,
                  struct error *err);
const char *events_arguments(const struct probe *probe);
const char *events_explain(const struct search *search, const probe_object_vec *objects,
                           struct error *err);

/* The first id of each of the kernel's providers. */
enum {
	KERNEL_PROC_IDS = FIRST_FREE_PROBE_ID,
	SCHED_IDS = 2100,
	KERNEL_IO_IDS = 2200,
	LOCKSTAT_IDS = 2300,
	VMINFO_IDS = 2400,
	SYSINFO_IDS = 2500,
	TCP_IDS = 2600,
	UDP_IDS = 2700,
	IP_IDS = 2800,
	NARROW_SYSCALL_IDS = 3000,
	SDT_IDS = 10000,
	RAWTP_IDS = 20000,
	FBT_IDS = 30000,
};

extern const struct event_provider kernel_proc_provider, sched_provider, kernel_io_provider,
        lockstat_provider, vminfo_provider, sysinfo_provider, tcp_provider, udp_provider,
        ip_provider;
extern const struct provider kernel_syscall_provider, fbt_provider, sdt_provider, rawtp_provider;

/* Sites and arguments that several providers have. */
#define SYSTEM_CALL_EXIT TRACEPOINT("sys_exit", "pt_regs -")
#define SWITCH TRACEPOINT("sched_switch", "- task_struct task_struct")
#define FORK TRACEPOINT("sched_process_fork", "task_struct task_struct")
#define BIO_START TRACEPOINT("block_bio_queue", "bio")
#define THREAD_AND_PROCESS                                                                         \
	"xlate <lwpsinfo_t *> ((struct `task_struct *)arg0);"                                      \
	"xlate <psinfo_t *> ((struct `task_struct *)arg0)"
