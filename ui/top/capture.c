#include "ui/top/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "ui/client/say.h"

enum {
	KEPT_BYTES = 4 << 20,
	CHUNK_BYTES = 16 << 10,
	TERMINAL_CHUNKS = 64, /* more reads than it takes to empty a terminal */
	TAB_WIDTH = 8,
};

/* Shared with the relay, which alone writes it. */
struct ring {
	uint64_t written;
	char bytes[KEPT_BYTES];
};

struct capture {
	struct ring *ring;
	int control; /* we send a byte to make the relay print; it answers with one */
};

static void ring_add(struct ring *ring, const char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		ring->bytes[(ring->written + i) % KEPT_BYTES] = bytes[i];
	__atomic_store_n(&ring->written, ring->written + size, __ATOMIC_RELEASE);
}

/* Appends the latest bytes, and returns how many came before them. */
static uint64_t ring_read(const struct ring *ring, size_t limit, struct buffer *out)
{
	uint64_t end = __atomic_load_n(&ring->written, __ATOMIC_ACQUIRE);
	size_t size = MIN_OF(end, MIN_OF(limit, KEPT_BYTES)), start = (end - size) % KEPT_BYTES;
	size_t first = MIN_OF(size, KEPT_BYTES - start);

	buffer_add(out, ring->bytes + start, first);
	buffer_add(out, ring->bytes, size - first);
	return end - size;
}

struct relay {
	struct ring *ring;
	int terminal, control;
	bool released;
};

/* Reads the output that is waiting. Forgets the terminal once it has no writer left. */
static void relay_drain(struct relay *relay)
{
	char bytes[CHUNK_BYTES];

	for (int i = 0; i < TERMINAL_CHUNKS && relay->terminal >= 0; i++) {
		ssize_t size = read(relay->terminal, bytes, sizeof(bytes));

		if (size < 0 && errno == EAGAIN)
			return;
		if (size <= 0)
			relay->terminal = -1;
		else if (relay->released)
			file_write_all(STDOUT_FILENO, bytes, (size_t)size);
		else
			ring_add(relay->ring, bytes, (size_t)size);
	}
}

static void relay_release(struct relay *relay)
{
	struct buffer kept = {0};
	uint64_t dropped = ring_read(relay->ring, KEPT_BYTES, &kept);

	if (dropped)
		say("the first %s bytes of the command's output were not kept; redirect it to keep "
		    "all",
		    text_count(dropped).text);
	file_write_all(STDOUT_FILENO, kept.data, kept.size);
	buffer_free(&kept);
	relay->released = true;
}

static void relay_run(struct relay *relay)
{
	while (relay->terminal >= 0 || relay->control >= 0) {
		struct pollfd fds[] = {{.fd = relay->terminal, .events = POLLIN},
		                       {.fd = relay->control, .events = POLLIN}};
		char byte;

		poll(fds, ARRAY_SIZE(fds), -1);
		relay_drain(relay);
		if (!fds[1].revents)
			continue;
		if (!relay->released)
			relay_release(relay);
		if (read(relay->control, &byte, 1) != 1 ||
		    send(relay->control, &byte, 1, MSG_NOSIGNAL) != 1)
			relay->control = -1;
	}
}

/* The relay is an orphan in a session of its own, so that it outlives the viewer and gets no signal
 * from the user's terminal. */
static bool relay_start(struct relay relay, int command_end, int viewer_end)
{
	pid_t child = fork();
	int status = 0;

	if (child == 0) {
		pid_t grandchild = setsid() < 0 ? -1 : fork();

		if (grandchild == 0) {
			close(command_end);
			close(viewer_end);
			close(STDIN_FILENO);
			relay_run(&relay);
		}
		_exit(grandchild < 0);
	}
	if (child > 0)
		waitpid(child, &status, 0);
	return child > 0 && status == 0;
}

static bool open_terminal(int *ours, int *theirs)
{
	struct winsize size = {0};
	struct termios modes;

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	if (openpty(ours, theirs, NULL, NULL, &size) != 0)
		return false;
	/* The real terminal will translate newlines. */
	if (tcgetattr(*theirs, &modes) == 0) {
		modes.c_oflag &= ~(tcflag_t)OPOST;
		tcsetattr(*theirs, TCSANOW, &modes);
	}
	fcntl(*ours, F_SETFL, O_NONBLOCK);
	return true;
}

struct capture *capture_start(int streams[3], struct error *err)
{
	struct ring *ring = mmap(NULL, sizeof(*ring), PROT_READ | PROT_WRITE,
	                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int ours = -1, theirs = -1, control[2] = {-1, -1};
	struct capture *capture = NULL;

	if (ring != MAP_FAILED && open_terminal(&ours, &theirs) &&
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) == 0 &&
	    relay_start((struct relay){ring, ours, control[1], false}, theirs, control[0])) {
		capture = mem_dup(&(struct capture){ring, control[0]}, sizeof(*capture));
		control[0] = -1;
		streams[0] = isatty(STDIN_FILENO) ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
		for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
			streams[fd] = isatty(fd) ? fcntl(theirs, F_DUPFD_CLOEXEC, 0) : -1;
	} else {
		error_set_errno(err, errno, "cannot make a terminal for the command's output");
		if (ring != MAP_FAILED)
			munmap(ring, sizeof(*ring));
	}

	int unused[] = {ours, theirs, control[0], control[1]};

	for (size_t i = 0; i < ARRAY_SIZE(unused); i++)
		if (unused[i] >= 0)
			close(unused[i]);
	return capture;
}

/* The end of the escape sequence whose second byte is at `at`. */
static const char *skip_escape(const char *at, const char *end)
{
	char kind = *at++;

	if (kind == '[')
		while (at < end && *at != '\n' && (unsigned char)*at++ < '@')
			;
	else if (kind == ']')
		while (at < end && *at != '\n' && *at != '\x1b' && *at++ != '\a')
			;
	else if (kind < '0' && at < end)
		at++;
	return at;
}

void capture_clean(const char *bytes, size_t size, struct buffer *out)
{
	size_t line = out->size;
	bool returned = false;

	buffer_add(out, "", 0);
	for (const char *at = bytes, *end = bytes + size; at < end;) {
		char byte = *at++;

		if (byte == '\x1b' && at < end) {
			at = skip_escape(at, end);
			continue;
		}
		if (returned && byte != '\n' && byte != '\r')
			out->data[out->size = line] = '\0';
		returned = byte == '\r';
		if (byte == '\t')
			buffer_printf(out, "%*s", TAB_WIDTH - (int)((out->size - line) % TAB_WIDTH),
			              "");
		else if (byte == '\n' || (unsigned char)byte >= ' ')
			buffer_add(out, &byte, 1);
		if (byte == '\n')
			line = out->size;
	}
}

void capture_read(const struct capture *capture, size_t limit, struct buffer *out)
{
	struct buffer raw = {0};
	bool is_cut = ring_read(capture->ring, limit, &raw);
	const char *newline = is_cut ? memchr(raw.data, '\n', raw.size) : NULL;
	size_t skipped = newline ? (size_t)(newline + 1 - raw.data) : 0;

	capture_clean(buffer_text(&raw) + skipped, raw.size - skipped, out);
	buffer_free(&raw);
}

void capture_release(struct capture *capture)
{
	char byte = 0;

	if (capture && send(capture->control, &byte, 1, MSG_NOSIGNAL) == 1)
		while (read(capture->control, &byte, 1) < 0 && errno == EINTR)
			;
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	capture_release(capture);
	close(capture->control);
	munmap(capture->ring, sizeof(*capture->ring));
	free(capture);
}
