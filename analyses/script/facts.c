#include "analyses/script/facts.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/macros.h"
#include "tracer/proc/status.h"

#define ANCESTOR_LIMIT 256
#define PROC_PATH_SIZE 64
#define LONG_FILE_LIMIT (16 << 20)

/* The start of a file in /proc. Of a status, it surely holds only what precedes the groups. */
struct page {
	char text[4096];
	size_t size;
};

static bool read_page(pid_t tid, const char *name, struct page *page)
{
	char path[PROC_PATH_SIZE];

	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : read(fd, page->text, sizeof(page->text) - 1);

	if (fd >= 0)
		close(fd);
	page->size = (size_t)MAX_OF(size, 0);
	page->text[page->size] = '\0';
	return size > 0;
}

static const char *skip_words(const char *text, unsigned count)
{
	for (text += strspn(text, " \t"); count--; text += strspn(text, " \t"))
		text += strcspn(text, " \t\n");
	return text;
}

/* A word of the line "FIELD: ...". */
static uint64_t field_number(const struct page *page, const char *field, unsigned word)
{
	size_t length = strlen(field);

	for (const char *line = page->text; *line;
	     line += strcspn(line, "\n") + !!strchr(line, '\n'))
		if (strncmp(line, field, length) == 0 && line[length] == ':')
			return strtoull(skip_words(line + length + 1, word), NULL, 0);
	return 0;
}

pid_t facts_pid_of(pid_t tid)
{
	struct status status;

	return status_read(tid, &status) ? status.pid : 0;
}

uint64_t facts_descriptor_number(pid_t tid, int fd, const char *field)
{
	struct page page;
	char name[32];

	snprintf(name, sizeof(name), "fdinfo/%d", fd);
	read_page(tid, name, &page);
	return field_number(&page, field, 0);
}

static void put_text(char *out, size_t room, const char *text, size_t length)
{
	length = MIN_OF(length, room - 1);
	memcpy(out, text, length);
	out[length] = '\0';
}

static void put_name(pid_t pid, char *out, size_t room)
{
	struct page page;

	if (read_page(pid, "comm", &page))
		put_text(out, room, page.text, page.size - 1);
}

bool facts_refresh(struct vm_facts *facts)
{
	struct page page;

	if (!read_page(facts->pid, "status", &page))
		return false;
	facts->ppid = (int32_t)field_number(&page, "PPid", 0);
	facts->uid = (uint32_t)field_number(&page, "Uid", 0);
	facts->gid = (uint32_t)field_number(&page, "Gid", 0);
	put_name(facts->pid, facts->execname, sizeof(facts->execname));
	return true;
}

/* By the numbers of proc(5). */
static uint64_t stat_field(pid_t pid, unsigned number)
{
	struct page page;

	read_page(pid, "stat", &page);
	const char *name_end = strrchr(page.text, ')');
	const char *word = name_end ? skip_words(name_end + 1, number - 3) : "";

	return isalpha((unsigned char)*word) ? (uint64_t)*word : (uint64_t)strtoll(word, NULL, 10);
}

static uint64_t count_arguments(pid_t pid)
{
	struct buffer words = {0};
	uint64_t count = 0;
	char path[PROC_PATH_SIZE];

	snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);
	file_read(path, LONG_FILE_LIMIT, &words);
	for (size_t i = 0; i < words.size; i++)
		count += !words.data[i];
	buffer_free(&words);
	return count;
}

uint64_t facts_process(pid_t pid, enum vm_process_fact fact)
{
	static const uint8_t stat_numbers[VM_FACT_SUID + 1] = {
	        [VM_FACT_STATE] = 3,        [VM_FACT_PPID] = 4,
	        [VM_FACT_PGID] = 5,         [VM_FACT_SID] = 6,
	        [VM_FACT_TERMINAL] = 7,     [VM_FACT_PRIORITY] = 18,
	        [VM_FACT_NICE] = 19,        [VM_FACT_THREADS] = 20,
	        [VM_FACT_SIZE_BYTES] = 23,  [VM_FACT_RESIDENT_PAGES] = 24,
	        [VM_FACT_STACK_START] = 28, [VM_FACT_CPU] = 39,
	        [VM_FACT_POLICY] = 41};
	struct page page;

	if (fact >= ARRAY_SIZE(stat_numbers))
		return 0;
	if (stat_numbers[fact])
		return stat_field(pid, stat_numbers[fact]);
	if (fact == VM_FACT_ARGC)
		return count_arguments(pid);
	read_page(pid, "status", &page);
	if (fact == VM_FACT_SUID)
		return field_number(&page, "Uid", 2);
	return field_number(&page, fact <= VM_FACT_EUID ? "Uid" : "Gid",
	                    fact == VM_FACT_EUID || fact == VM_FACT_EGID);
}

uint64_t facts_cpu_time_ns(pid_t tid)
{
	struct page page;

	read_page(tid, "schedstat", &page);
	return strtoull(page.text, NULL, 10);
}

/* Its lines are like "[<0>] do_syscall_64+0x5b/0x80". */
void facts_kernel_stack(pid_t tid, struct buffer *out)
{
	struct page page;
	char *rest;

	read_page(tid, "stack", &page);
	for (char *line = strtok_r(page.text, "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest)) {
		const char *name = skip_words(line, 1);

		if (strncmp(name, "ptrace_", 7) != 0)
			buffer_printf(out, "%.*s\n", (int)strcspn(name, "/"), name);
	}
}

static void descriptor_link(pid_t tid, int fd, char path[PROC_PATH_SIZE])
{
	if (fd == AT_FDCWD)
		snprintf(path, PROC_PATH_SIZE, "/proc/%d/cwd", tid);
	else
		snprintf(path, PROC_PATH_SIZE, "/proc/%d/fd/%d", tid, fd);
}

bool facts_stat(pid_t tid, int fd, struct stat *out)
{
	char path[PROC_PATH_SIZE];

	descriptor_link(tid, fd, path);
	return stat(path, out) == 0;
}

static void put_path(pid_t tid, int fd, char *out, size_t room)
{
	char path[PROC_PATH_SIZE];

	descriptor_link(tid, fd, path);
	if (readlink(path, out, room - 1) < 0)
		snprintf(out, room, "<none>");
}

/* For a file under no mount point that the thread sees: a socket, a pipe or a memfd, say. */
static const char *unmounted_type(pid_t tid, int fd)
{
	enum {
		MQUEUE_MAGIC = 0x19800202,
		PIDFS_MAGIC = 0x50494446
	};
	static const struct {
		unsigned long magic;
		const char *name;
	} types[] = {{SOCKFS_MAGIC, "sockfs"},
	             {PIPEFS_MAGIC, "pipefs"},
	             {ANON_INODE_FS_MAGIC, "anon_inodefs"},
	             {TMPFS_MAGIC, "tmpfs"},
	             {HUGETLBFS_MAGIC, "hugetlbfs"},
	             {NSFS_MAGIC, "nsfs"},
	             {MQUEUE_MAGIC, "mqueue"},
	             {PIDFS_MAGIC, "pidfs"},
	             {DEVPTS_SUPER_MAGIC, "devpts"},
	             {PROC_SUPER_MAGIC, "proc"},
	             {EXT4_SUPER_MAGIC, "ext4"},
	             {XFS_SUPER_MAGIC, "xfs"},
	             {BTRFS_SUPER_MAGIC, "btrfs"},
	             {OVERLAYFS_SUPER_MAGIC, "overlay"}};
	char path[PROC_PATH_SIZE];
	struct statfs system;

	descriptor_link(tid, fd, path);
	bool is_open = statfs(path, &system) == 0;

	for (size_t i = 0; is_open && i < ARRAY_SIZE(types); i++)
		if (types[i].magic == (unsigned long)system.f_type)
			return types[i].name;
	return is_open ? "<unknown>" : "<none>";
}

/* In mountinfo, a blank or a backslash in a path is written as an octal escape. */
static void put_unescaped(char *out, size_t room, const char *word)
{
	for (; *word && *word != ' ' && room > 1; room--, out++) {
		*out = *word++;
		if (*out == '\\' && strspn(word, "01234567") >= 3) {
			*out = (char)((word[0] & 7) << 6 | (word[1] & 7) << 3 | (word[2] & 7));
			word += 3;
		}
	}
	*out = '\0';
}

/* The mount point or the type of a descriptor's file system. */
static void put_mount(pid_t tid, int fd, bool wants_type, char *out, size_t room)
{
	uint64_t id = facts_descriptor_number(tid, fd, "mnt_id");
	struct buffer table = {0};
	char path[PROC_PATH_SIZE], *rest;

	snprintf(path, sizeof(path), "/proc/%d/mountinfo", tid);
	*out = '\0';
	if (id && file_read(path, LONG_FILE_LIMIT, &table) && table.size) {
		for (char *line = strtok_r(table.data, "\n", &rest); line;
		     line = strtok_r(NULL, "\n", &rest)) {
			const char *dash = strstr(line, " - ");

			if (dash && strtoull(line, NULL, 10) == id)
				put_unescaped(out, room,
				              wants_type ? dash + 3 : skip_words(line, 4));
		}
	}
	if (!*out)
		snprintf(out, room, "%s", wants_type ? unmounted_type(tid, fd) : "<none>");
	buffer_free(&table);
}

static uint64_t device_of(pid_t tid, int fd)
{
	struct stat file;

	if (!facts_stat(tid, fd, &file))
		return 0;
	dev_t device = S_ISBLK(file.st_mode) ? file.st_rdev : file.st_dev;

	return (uint64_t)major(device) << 32 | minor(device);
}

static void put_device(pid_t tid, int fd, char *out, size_t room)
{
	uint64_t device = device_of(tid, fd);
	char path[PROC_PATH_SIZE], link[PATH_MAX] = "";

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u", (unsigned)(device >> 32),
	         (unsigned)device);
	if (readlink(path, link, sizeof(link) - 1) > 0)
		snprintf(out, room, "%s", basename(link));
	else
		put_mount(tid, fd, true, out, room);
}

static void put_arguments(pid_t pid, char *out, size_t room)
{
	struct page page;

	if (!read_page(pid, "cmdline", &page))
		return;
	for (size_t i = 0; i + 1 < page.size; i++)
		if (!page.text[i])
			page.text[i] = ' ';
	put_text(out, room, page.text, strlen(page.text));
}

static bool is_progeny(pid_t tid, pid_t ancestor)
{
	pid_t pid = facts_pid_of(tid);

	for (int i = 0; i < ANCESTOR_LIMIT && pid && pid != ancestor; i++)
		pid = (pid_t)facts_process(pid, VM_FACT_PPID);
	return pid == ancestor;
}

static bool answer_word(pid_t tid, enum vm_request request, uint64_t argument, uint64_t *word)
{
	if (request == VM_PROGENY_OF)
		*word = is_progeny(tid, (pid_t)argument);
	else if (request == VM_FILE_OFFSET || request == VM_FILE_FLAGS)
		*word = facts_descriptor_number(tid, (int)argument,
		                                request == VM_FILE_FLAGS ? "flags" : "pos");
	else if (request == VM_FILE_DEVICE)
		*word = device_of(tid, (int)argument);
	else if (request == VM_PROCESS_FACT)
		*word = facts_process((pid_t)argument, argument >> 32);
	else
		return false;
	return true;
}

bool facts_answer(pid_t tid, enum vm_request request, uint64_t argument, void *answer, size_t size)
{
	if (request == VM_FILE_PATH)
		put_path(tid, (int)argument, answer, size);
	else if (request == VM_FILE_SYSTEM || request == VM_FILE_MOUNT)
		put_mount(tid, (int)argument, request == VM_FILE_SYSTEM, answer, size);
	else if (request == VM_DEVICE_NAME)
		put_device(tid, (int)argument, answer, size);
	else if (request == VM_PROCESS_NAME)
		put_name((pid_t)argument, answer, size);
	else if (request == VM_PROCESS_ARGS)
		put_arguments((pid_t)argument, answer, size);
	else
		return size >= 8 && answer_word(tid, request, argument, answer);
	return true;
}
