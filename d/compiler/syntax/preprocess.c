#include "d/compiler/syntax/preprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/text.h"

/* Turns CRLF and CR into LF. */
static void add_plain_text(const char *text, size_t size, struct buffer *out)
{
	size_t start = 0;

	for (size_t i = 0; i < size; i++) {
		if (text[i] != '\r')
			continue;
		buffer_add(out, text + start, i - start);
		if (i + 1 == size || text[i + 1] != '\n')
			buffer_add(out, "\n", 1);
		start = i + 1;
	}
	buffer_add(out, text + start, size - start);
}

/* The preprocessor reads a copy, which says what file it stands for and has no "#!" line. */
static int make_input(const char *name, const struct buffer *text)
{
	const char *body = buffer_text(text);
	size_t skipped = starts_with(body, "#!") ? strcspn(body, "\n") : 0;
	int fd = memfd_create("script", MFD_CLOEXEC);
	struct buffer input = {0};

	buffer_printf(&input, "#line 1 \"");
	for (; *name; name++)
		buffer_add(&input, strchr("\"\\\n", *name) ? "_" : name, 1);
	buffer_printf(&input, "\"\n");
	buffer_add(&input, body + skipped, text->size - skipped);
	if (fd >= 0 && (!file_write_all(fd, input.data, input.size) || lseek(fd, 0, SEEK_SET))) {
		close(fd);
		fd = -1;
	}
	buffer_free(&input);
	return fd;
}

static int spawn(const char *const *argv, int input, int output, pid_t *pid)
{
	posix_spawn_file_actions_t actions;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	int code = posix_spawnp(pid, argv[0], &actions, NULL, (char *const *)argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	return code;
}

static bool run(const char *const *argv, int input, struct buffer *out, struct error *err)
{
	int ends[2], status = 0;
	pid_t pid;

	if (input < 0 || pipe2(ends, O_CLOEXEC))
		return error_set_errno(err, errno, "cannot start the preprocessor");
	int code = spawn(argv, input, ends[1], &pid);

	close(ends[1]);
	bool fits = code || file_read_fd(ends[0], SCRIPT_SOURCE_LIMIT, out);

	close(ends[0]);
	if (code)
		return error_set_errno(err, code,
		                       "-C needs the C preprocessor (Debian's package cpp), "
		                       "but %s cannot be run",
		                       argv[0]);
	while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
		continue;
	if (!fits)
		return error_set(err, "preprocessed, the script is over the limit of 4 MB");
	return status == 0 || error_set(err, "the preprocessor failed");
}

static bool run_cpp(const char *name, const struct script_options *options,
                    const struct buffer *text, struct buffer *out, struct error *err)
{
	/* Strict C99 leaves "linux" and "unix" alone, which scripts may use as names. */
	static const char *const fixed[] = {"-std=c99",
	                                    "-D_DEFAULT_SOURCE",
	                                    "-D__sonde=1",
	                                    "-D__SUNW_D=1",
	                                    "-D__SUNW_D_64=1",
	                                    "-w",
	                                    "-D__SUNW_D_VERSION=0x02000000",
	                                    "-iquote"};
	const char *slash = strrchr(name, '/');
	char *folder = slash ? mem_strndup(name, (size_t)(slash - name) + 1) : mem_strdup(".");
	int input = make_input(name, text);
	word_vec argv = {0};

	vec_push(&argv, options->cpppath ? options->cpppath : "cpp");
	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		vec_push(&argv, fixed[i]);
	vec_push(&argv, folder);
	vec_foreach (argument, &options->cpp_arguments)
		vec_push(&argv, *argument);
	vec_push(&argv, NULL);
	bool done = run(argv.items, input, out, err);

	if (input >= 0)
		close(input);
	vec_free(&argv);
	free(folder);
	return done;
}

bool preprocess(const struct script_source *source, const struct script_options *options,
                struct buffer *out, struct error *err)
{
	struct buffer text = {0};
	const char *bytes = source->text;
	size_t size = source->size;
	bool uses_cpp = options->cpp && source->name && !source->is_ready;
	char *converted;

	if (size > SCRIPT_SOURCE_LIMIT)
		return error_set(err, "the script is over the limit of 4 MB");
	/* The conversion stops at any damage, and half a script must not run. */
	if (!text_decode(&bytes, &size, &converted)) {
		free(converted);
		return error_set(
		        err, "the script is in UTF-16 that cannot be converted; save it as UTF-8");
	}
	add_plain_text(bytes, size, uses_cpp ? &text : out);
	free(converted);
	bool done = !uses_cpp || run_cpp(source->name, options, &text, out, err);

	buffer_free(&text);
	return done;
}
