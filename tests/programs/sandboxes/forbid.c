/* usage: forbid RULE... -- COMMAND...
 * Runs a command under a seccomp filter that allows all but what the rules name. A rule is
 * ACTION:CALL, or ACTION:CALL:FIRST_ARGUMENT. The action is kill, trap, or an errno's number. */
#include "check.h"
#include <seccomp.h>

static void add_rule(scmp_filter_ctx filter, char *rule)
{
	const char *action = strsep(&rule, ":");
	int call = seccomp_syscall_resolve_name(strsep(&rule, ":"));
	uint32_t verdict = !strcmp(action, "kill")   ? SCMP_ACT_KILL_PROCESS
	                   : !strcmp(action, "trap") ? SCMP_ACT_TRAP
	                                             : SCMP_ACT_ERRNO(strtol(action, NULL, 10));

	CHECK(seccomp_rule_add(filter, verdict, call, rule != NULL,
	                       SCMP_A0(SCMP_CMP_EQ, rule ? strtoul(rule, NULL, 0) : 0)) == 0);
}

int main(int argc, char **argv)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int next = 1;

	for (; next < argc && strcmp(argv[next], "--"); next++)
		add_rule(filter, argv[next]);
	CHECK(next + 1 < argc && seccomp_load(filter) == 0);
	execvp(argv[next + 1], argv + next + 1);
	return 127;
}
