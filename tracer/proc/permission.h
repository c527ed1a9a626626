/* Why a process cannot be traced, and what to do about it. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

struct error;

/* False, with err, for what sonde must not even try: no such process, a kernel thread, a zombie,
 * a 32-bit program, one with a shadow stack. */
bool permission_check(pid_t pid, struct error *err);

/* Explains the errno of a PTRACE_SEIZE that failed. Returns false. */
bool permission_explain(pid_t pid, int code, struct error *err);

/* Whether sonde has CAP_SYS_PTRACE, with which a traced exec gains privilege as usual. */
bool permission_is_capable(void);
bool permission_has_capability(pid_t pid); /* the same, for another process */

int permission_yama_scope(void); /* kernel.yama.ptrace_scope; 0 if there is no Yama */

/* Whether the kernel lets `uid`, which must be the process's own user, trace it or dump
 * its core. */
bool permission_is_dumpable(pid_t pid, uid_t uid);

/* Whether running that file would give us another user, another group or capabilities. */
bool permission_is_privileged(const char *program);
