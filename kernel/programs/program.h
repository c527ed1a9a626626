/* What every NAME.bpf.c starts with. Such a file is compiled for BPF, and becomes a library
 * (kernel/library.h). */
#pragma once
#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "kernel/programs/event.h"
#include "kernel/programs/types.h"

/* Lists the routines that sonde may attach or call, once in each library:
 *
 *     KERNEL_EXPORTS(EXPORT(on_entry); EXPORT(on_return))
 */
#define KERNEL_EXPORTS(list)                                                                       \
	SEC("exports") int start(void *context)                                                    \
	{                                                                                          \
		list;                                                                              \
		return 0;                                                                          \
	}
#define EXPORT(routine) __asm__ volatile("" : : "r"(routine))

/* A constant that kernel_library_set gives its value. */
#define KERNEL_SETTINGS(type, name) const volatile type name SEC(".rodata." #name) = {0}

#define KERNEL_MAP(name, kind, key_type, value_type, count, flags)                                 \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, count);                                                        \
		__uint(map_flags, flags);                                                          \
	} name SEC(".maps")

/* The first value of an array map, or NULL. */
#define FIRST_VALUE(map) bpf_map_lookup_elem(&(map), &(uint32_t){0})

static __always_inline struct task_struct *current_task(void)
{
	return bpf_get_current_task_btf();
}

/* libbpf asks for it. kernel/library.c says why it must be this one. */
char license_name[] SEC("license") = "GPL";
