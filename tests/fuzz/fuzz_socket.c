/* Whatever bytes a client sends, in whatever pieces, the daemon answers each message with one that
 * a client can read, and the target is none the worse. A mutation seldom keeps a header's sizes
 * true, so a JSON list of requests is served too, by a trace of a `cat` of our own. */
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "analyses/list.h"
#include "analyses/timing/service.h"
#include "base/error.h"
#include "base/macros.h"
#include "daemon/private.h"
#include "tests/fuzz/json_mutator.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static pid_t target;
static int target_fd; /* its input and output; it ends when this closes */

static void check_target_answers(void)
{
	char byte = 0;

	if (write(target_fd, "x", 1) != 1 || read(target_fd, &byte, 1) != 1 || byte != 'x')
		abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	sigset_t child;
	int ends[2];

	(void)argc, (void)argv;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 || (target = fork()) < 0)
		abort();
	if (target == 0) {
		dup2(ends[1], STDIN_FILENO);
		dup2(ends[1], STDOUT_FILENO);
		execlp("cat", "cat", NULL);
		_exit(EXIT_FAILURE);
	}
	/* The engine reads SIGCHLD, so the threads that libFuzzer will start must not take it. */
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
	close(ends[1]);
	target_fd = ends[0];
	check_target_answers();
	return 0;
}

static void check_readable(json_t *reply, const struct buffer *payload)
{
	struct channel channel = {.fd = -1, .limit = CHANNEL_REPLY_MAX};
	struct message message;

	channel_put(&channel, reply, payload->data, payload->size);
	buffer_add(&channel.in, channel.out.data, channel.out.size);
	if (channel_take(&channel, &message, NULL) != CHANNEL_MESSAGE ||
	    message.payload.size != payload->size ||
	    !json_object_get(message.body, "result") == !*message_text(message.body, "error"))
		abort();
	message_free(&message);
	channel_close(&channel);
}

static void serve(struct host *host, const json_t *body)
{
	struct buffer payload = {0};

	if (host->phase == HOST_WAITING && !host_start(host, &(struct error){0}))
		abort();
	check_readable(host_serve(host, 0, body, &payload), &payload);
	buffer_free(&payload);
}

static void serve_stream(struct host *host, const uint8_t *data, size_t size)
{
	struct channel channel = {.fd = -1, .limit = CHANNEL_REQUEST_MAX};
	enum channel_result result = CHANNEL_EMPTY;
	size_t piece = 1 + size % 40;
	struct message message;

	for (size_t at = 0; at < size && result != CHANNEL_BAD; at += piece) {
		buffer_add(&channel.in, data + at, MIN_OF(piece, size - at));
		while ((result = channel_take(&channel, &message, NULL)) == CHANNEL_MESSAGE) {
			serve(host, message.body);
			message_free(&message);
		}
	}
	channel_close(&channel);
}

static void serve_list(struct host *host, const json_t *list)
{
	const json_t *body;
	size_t i;

	json_array_foreach (list, i, body) {
		serve(host, body);
		check_target_answers();
		daemon_take_events(host->daemon);
	}
}

static void *open_idle(struct host *host, const void *config, struct error *err)
{
	(void)host, (void)config, (void)err;
	return malloc(1);
}

/* For a trace of no process, which is quick to start. */
static const struct service idle_service = {.name = "idle", .open = open_idle, .close = free};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *patterns[] = {"libc:read", "libc:write"};
	json_t *list = json_loadb((const char *)data, size, 0, NULL);
	bool is_list = json_array_size(list);
	const struct time_config config = {.patterns = {patterns, ARRAY_SIZE(patterns), 0}};
	const struct daemon_plan plan = {.services = services,
	                                 .service = is_list ? &time_service : &idle_service,
	                                 .config = &config,
	                                 .pids = {&target, is_list, 1}};
	struct daemon daemon = {.first_plan = &plan,
	                        .lock = PTHREAD_MUTEX_INITIALIZER,
	                        .wake_fd = eventfd(0, EFD_NONBLOCK)};

	host_open(&daemon, &plan, -1);
	struct host *host = daemon.hosts.items[0];

	if (is_list)
		serve_list(host, list);
	else
		serve_stream(host, data, size);
	host_close(host);
	daemon_free(&daemon);
	json_decref(list);
	if (is_list)
		check_target_answers();
	return 0;
}
