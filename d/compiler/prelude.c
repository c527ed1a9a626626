/* The names that every script has: prelude.d, and the system's own constants. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "d/compiler/arch_registers.h"
#include "d/compiler/check.h"

__asm__(".pushsection .rodata\n"
        "prelude_text: .incbin \"d/compiler/prelude.d\"\n"
        ".byte 0\n"
        ".popsection");
extern const char prelude_text[] __attribute__((visibility("hidden")));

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

void define_prelude(struct compiler *c)
{
	c->in_prelude = true;
	for (size_t i = 0; i < ARRAY_SIZE(constants); i++)
		define_constant(c, constants[i].name, constants[i].value);
	define_constant(c, "__page_size", getpagesize());
	for (int code = 1; code <= EHWPOISON; code++)
		if (strerrorname_np(code))
			define_constant(c, strerrorname_np(code), code);
	for (int signal = 1; signal <= SIGSYS; signal++)
		define_constant(c, lasting_printf(c, "SIG%s", sigabbrev_np(signal)), signal);
	lexer_start(c, NULL, prelude_text, strlen(prelude_text));
	parse_program(c, &(struct script_source){0}, 0);
	c->in_prelude = false;
}
