/* What /proc tells of a thread and its files. A fact that cannot be had is 0 or "". */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "vm/state.h"

struct buffer;

/* Sets ppid, uid, gid and execname, from pid. False if the process is gone. */
bool facts_refresh(struct vm_facts *facts);

pid_t facts_pid_of(pid_t tid);
bool facts_stat(pid_t tid, int fd, struct stat *out);
uint64_t facts_process(pid_t pid, enum vm_process_fact fact);
uint64_t facts_cpu_time_ns(pid_t tid);

/* Appends a stopped thread's kernel frames, a line each, without those of the stop. Needs root. */
void facts_kernel_stack(pid_t tid, struct buffer *out);

/* Answers a request about files or processes, in zeroed room. False if it is of another kind. */
bool facts_answer(pid_t tid, enum vm_request request, uint64_t argument, void *answer, size_t size);
