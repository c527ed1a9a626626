/* For BPF programs: the returns of a program's functions, at the exits that kernel/uprobes/plan.h
 * finds. A library lists UPROBES_EXPORTS among its exports. */
#pragma once
#include "kernel/programs/program.h"
#include "kernel/programs/uprobes_data.h"

#define UPROBES_EXPORTS                                                                            \
	EXPORT(uprobes_note_call);                                                                 \
	EXPORT(uprobes_filter_return);                                                             \
	EXPORT(uprobes_ignore)

struct noted_call {
	uint64_t task, stack, owner;
};

/* The return address of each call that may end in another function's code. */
KERNEL_MAP(uprobes_calls, LRU_HASH, struct noted_call, uint64_t, 4096, 0);

static __always_inline struct noted_call uprobes_call_at(const struct kernel_event *event)
{
	return (struct noted_call){bpf_get_current_task(), event->stack, (uint32_t)event->cookie};
}

static __always_inline uint64_t uprobes_return_address(const struct kernel_event *event)
{
	uint64_t address = 0;

	bpf_probe_read_user(&address, sizeof(address), (void *)event->stack);
	return address;
}

/* A handler for the entry of such a function. */
static long uprobes_note_call(void *context, struct kernel_event *event)
{
	struct noted_call call = uprobes_call_at(event);

	bpf_map_update_elem(&uprobes_calls, &call, &(uint64_t){uprobes_return_address(event)},
	                    BPF_ANY);
	return 0;
}

/* A filter for an exit. It leaves the owner as the cookie, and makes the arguments the exit's
 * offset and the result. */
static long uprobes_filter_return(void *context, struct kernel_event *event)
{
	bool ends_call = !(event->cookie & UPROBES_IS_SHARED);

	if (event->cookie & UPROBES_IS_NOTED) {
		struct noted_call call = uprobes_call_at(event);
		const uint64_t *noted = bpf_map_lookup_elem(&uprobes_calls, &call);

		ends_call |= noted && *noted == uprobes_return_address(event);
		if (noted)
			bpf_map_delete_elem(&uprobes_calls, &call);
	}
	event->arguments[0] = event->cookie >> UPROBES_OFFSET_SHIFT;
	event->arguments[1] = event->result;
	event->cookie = (uint32_t)event->cookie;
	return ends_call;
}

/* A handler for a site that is there only to raise its semaphore. */
static long uprobes_ignore(void *context, struct kernel_event *event)
{
	return 0;
}
