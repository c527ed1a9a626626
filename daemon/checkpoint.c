#include "daemon/checkpoint.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/mem.h"
#include "report/report_json.h"

struct checkpoints {
	int ends[CHECKPOINT_ENDS];
	bool holds_one;
};

/* A datagram. Its two descriptors are the arena, and a memfd that holds the report as JSON, if the
 * service has a kind of report, and then, for each part, a struct part_header and the notes. */
struct envelope {
	uint64_t taken_ns, arena_mask;
	size_t report_size;
};

struct part_header {
	char service[CHECKPOINT_NAME_SIZE];
	size_t size;
};

enum {
	CONTENTS,
	ARENA,
	DESCRIPTORS
};

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(DESCRIPTORS * sizeof(int))];
};

struct checkpoints *checkpoints_open(struct error *err)
{
	struct checkpoints box = {0};

	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, box.ends) == 0)
		return mem_dup(&box, sizeof(box));
	error_set_errno(err, errno, "cannot start the daemon");
	return NULL;
}

const int *checkpoints_ends(const struct checkpoints *box)
{
	return box->ends;
}

struct checkpoints *checkpoints_adopt(const int ends[CHECKPOINT_ENDS])
{
	return mem_dup(&(struct checkpoints){.ends = {ends[0], ends[1]}},
	               sizeof(struct checkpoints));
}

void checkpoints_close(struct checkpoints *box)
{
	if (!box)
		return;
	close(box->ends[0]);
	close(box->ends[1]);
	free(box);
}

static struct msghdr message_of(struct iovec *data, union control *control)
{
	return (struct msghdr){.msg_iov = data,
	                       .msg_iovlen = 1,
	                       .msg_control = control,
	                       .msg_controllen = sizeof(*control)};
}

static bool send_envelope(int to, struct envelope *envelope, const int fds[DESCRIPTORS])
{
	union control control = {.bytes = {0}};
	struct iovec data = {envelope, sizeof(*envelope)};
	struct msghdr message = message_of(&data, &control);

	control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(DESCRIPTORS * sizeof(int)),
	                                  .cmsg_level = SOL_SOCKET,
	                                  .cmsg_type = SCM_RIGHTS};
	memcpy(control.bytes + CMSG_LEN(0), fds, DESCRIPTORS * sizeof(int));
	return sendmsg(to, &message, 0) > 0;
}

static bool receive_envelope(int from, struct envelope *envelope, int fds[DESCRIPTORS])
{
	union control control;
	struct iovec data = {envelope, sizeof(*envelope)};
	struct msghdr message = message_of(&data, &control);

	if (recvmsg(from, &message, MSG_CMSG_CLOEXEC) <= 0 || (message.msg_flags & MSG_CTRUNC))
		return false;
	memcpy(fds, control.bytes + CMSG_LEN(0), DESCRIPTORS * sizeof(int));
	return true;
}

void checkpoints_post(struct checkpoints *box, const struct checkpoint *checkpoint, int arena_fd)
{
	const int fds[DESCRIPTORS] = {memfd_create("checkpoint", MFD_CLOEXEC), arena_fd};
	struct buffer contents = {0};

	if (fds[CONTENTS] < 0)
		return;
	if (checkpoint->report.kind)
		report_to_json(&checkpoint->report, &contents);
	struct envelope envelope = {checkpoint->taken_ns, checkpoint->arena.mask, contents.size};

	vec_foreach (part, &checkpoint->parts) {
		struct part_header header = {.size = part->notes.size};

		memcpy(header.service, part->service, sizeof(header.service));
		buffer_add(&contents, &header, sizeof(header));
		buffer_add(&contents, buffer_text(&part->notes), part->notes.size);
	}
	if (file_write_all(fds[CONTENTS], contents.data, contents.size) &&
	    send_envelope(box->ends[0], &envelope, fds)) {
		if (box->holds_one)
			recv(box->ends[1], &envelope, sizeof(envelope),
			     0); /* closes the older one's files */
		box->holds_one = true;
	}
	close(fds[CONTENTS]);
	buffer_free(&contents);
}

static bool read_contents(int fd, size_t report_size, struct checkpoint *checkpoint)
{
	struct buffer contents = {0};
	struct part_header header;
	bool ok = lseek(fd, 0, SEEK_SET) == 0 && file_read_fd(fd, SIZE_MAX, &contents) &&
	          (!report_size ||
	           report_from_json(contents.data, report_size, &checkpoint->report, NULL));

	for (size_t at = report_size; ok && at < contents.size; at += header.size) {
		memcpy(&header, contents.data + at, sizeof(header));
		at += sizeof(header);
		vec_push(&checkpoint->parts, (struct checkpoint_part){0});
		memcpy(vec_last(&checkpoint->parts)->service, header.service,
		       sizeof(header.service));
		buffer_add(&vec_last(&checkpoint->parts)->notes, contents.data + at, header.size);
	}
	buffer_free(&contents);
	return ok;
}

static size_t mapped_size(uint64_t mask)
{
	return mask + sizeof(uint64_t) + ARENA_SLACK;
}

/* An arena in a file may have been cut short. */
static struct arena map_arena(int fd, uint64_t mask)
{
	struct stat file;
	void *start = fstat(fd, &file) == 0 && (size_t)file.st_size >= mapped_size(mask)
	                      ? mmap(NULL, mapped_size(mask), PROT_READ | PROT_WRITE,
	                             MAP_PRIVATE | MAP_NORESERVE, fd, 0)
	                      : MAP_FAILED;

	return (struct arena){start == MAP_FAILED ? NULL : start, mask};
}

bool checkpoints_receive(struct checkpoints *box, struct checkpoint *checkpoint)
{
	struct envelope envelope;
	int fds[DESCRIPTORS];
	bool ok = false;

	*checkpoint = (struct checkpoint){0};
	/* Two checkpoints are waiting if the daemon died before it took the older one back. */
	while (receive_envelope(box->ends[1], &envelope, fds)) {
		struct checkpoint newer = {.taken_ns = envelope.taken_ns};

		ok = read_contents(fds[CONTENTS], envelope.report_size, &newer);
		if (ok)
			newer.arena = map_arena(fds[ARENA], envelope.arena_mask);
		checkpoint_free(checkpoint);
		*checkpoint = newer;
		close(fds[CONTENTS]);
		close(fds[ARENA]);
	}
	return ok;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
	report_free(&checkpoint->report);
	vec_foreach (part, &checkpoint->parts)
		buffer_free(&part->notes);
	vec_free(&checkpoint->parts);
	if (checkpoint->arena.header)
		munmap(checkpoint->arena.header, mapped_size(checkpoint->arena.mask));
	*checkpoint = (struct checkpoint){0};
}
