/* The names that every script has: the system's own constants, prelude.d, and its engine's part of
 * d/library/. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/embed.h"
#include "d/compiler/arch_registers.h"
#include "d/compiler/check.h"

EMBED_TEXT(prelude_text, "d/compiler/prelude.d");
EMBED_TEXT(ptrace_text, "d/library/ptrace.d");
EMBED_TEXT(kernel_text, "d/library/kernel.d");
EMBED_TEXT(machine_text, D_MACHINE_LIBRARY);
EMBED_TEXT(io_text, "d/library/io.d");
EMBED_TEXT(net_text, "d/library/net.d");
EMBED_TEXT(events_text, "d/library/events.d");

const char library_file[] = "sonde's library";

#define NAMED(name)                                                                                \
	{                                                                                          \
#name, name                                                                        \
	}

static const struct {
	const char *name;
	int value;
} constants[] = {NAMED(O_ACCMODE),     NAMED(O_RDONLY),   NAMED(O_WRONLY),     NAMED(O_RDWR),
                 NAMED(O_APPEND),      NAMED(O_CLOEXEC),  NAMED(O_CREAT),      NAMED(O_DIRECT),
                 NAMED(O_DIRECTORY),   NAMED(O_DSYNC),    NAMED(O_EXCL),       NAMED(O_NOCTTY),
                 NAMED(O_NOFOLLOW),    NAMED(O_NONBLOCK), NAMED(O_SYNC),       NAMED(O_TRUNC),
                 NAMED(AT_FDCWD),      NAMED(AF_UNIX),    NAMED(AF_INET),      NAMED(AF_INET6),
                 NAMED(CLD_EXITED),    NAMED(CLD_KILLED), NAMED(CLD_DUMPED),   NAMED(EWOULDBLOCK),
                 NAMED(ENOTSUP),       NAMED(SIGIO),      NAMED(SIGIOT),       NAMED(SIGCLD),
                 NAMED(O_NDELAY),      NAMED(O_RSYNC),    NAMED(O_ASYNC),      NAMED(O_NOATIME),
                 NAMED(O_PATH),        NAMED(O_TMPFILE),  NAMED(AF_UNSPEC),    NAMED(AF_LOCAL),
                 NAMED(AF_NETLINK),    NAMED(AF_PACKET),  NAMED(CLD_TRAPPED),  NAMED(CLD_STOPPED),
                 NAMED(CLD_CONTINUED), NAMED(EDEADLOCK),  D_REGISTER_CONSTANTS};

static void define_constant(struct compiler *c, const char *name, int value)
{
	name_define(c, NAMES_GLOBAL, NAME_ENUMERATOR, name, integer_type(c, 4, true))->value =
	        value;
}

/* The coarse clock moves at each of the kernel's ticks. */
static int ns_per_tick(void)
{
	struct timespec step = {0};

	clock_getres(CLOCK_MONOTONIC_COARSE, &step);
	return (int)step.tv_nsec;
}

/* Its inlines and translators are checked only where they are used, so this reads no BTF. */
static void parse_library(struct compiler *c, const char *text)
{
	lexer_start(c, library_file, text, strlen(text));
	parse_program(c, &(struct script_source){0}, 0);
}

void define_prelude(struct compiler *c)
{
	const char *const kernel_texts[] = {kernel_text, machine_text, io_text, net_text,
	                                    events_text};

	c->in_prelude = true;
	for (size_t i = 0; i < ARRAY_SIZE(constants); i++)
		define_constant(c, constants[i].name, constants[i].value);
	define_constant(c, "__page_size", getpagesize());
	define_constant(c, "__ns_per_tick", ns_per_tick());
	for (int code = 1; code <= EHWPOISON; code++)
		if (strerrorname_np(code))
			define_constant(c, strerrorname_np(code), code);
	for (int signal = 1; signal <= SIGSYS; signal++)
		define_constant(c, lasting_printf(c, "SIG%s", sigabbrev_np(signal)), signal);
	parse_library(c, prelude_text);
	if (!c->options->in_kernel)
		parse_library(c, ptrace_text);
	for (size_t i = 0; c->options->in_kernel && i < ARRAY_SIZE(kernel_texts); i++)
		parse_library(c, kernel_texts[i]);
	c->in_prelude = false;
}
