#include "analyses/script/facts.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/strings.h"
#include "tracer/proc/status.h"

#define ANCESTOR_LIMIT 256
#define TEXT_SIZE 4096

static const char *skip_words(const char *text, unsigned count)
{
	for (text += strspn(text, " \t"); count--; text += strspn(text, " \t"))
		text += strcspn(text, " \t\n");
	return text;
}

pid_t facts_pid_of(pid_t tid)
{
	struct status status;

	return status_read(tid, &status) ? status.pid : 0;
}

static void put_text(char *out, size_t room, const char *text, size_t length)
{
	length = MIN_OF(length, room - 1);
	memcpy(out, text, length);
	out[length] = '\0';
}

static void put_name(pid_t pid, char *out, size_t room)
{
	char name[256];
	size_t length = proc_read(proc_path(pid, "comm"), name, sizeof(name));

	if (length)
		put_text(out, room, name, length - 1);
}

bool facts_refresh(struct vm_facts *facts)
{
	struct status status;

	if (!status_read(facts->pid, &status))
		return false;
	facts->ppid = status.parent;
	facts->uid = status.uids[ID_REAL];
	facts->gid = status.gids[ID_REAL];
	put_name(facts->pid, facts->execname, sizeof(facts->execname));
	return true;
}

static uint64_t count_arguments(pid_t pid)
{
	struct buffer words = {0};
	uint64_t count = 0;

	proc_read_all(proc_path(pid, "cmdline"), &words);
	for (size_t i = 0; i < words.size; i++)
		count += !words.data[i];
	buffer_free(&words);
	return count;
}

uint64_t facts_process(pid_t pid, enum vm_process_fact fact)
{
	static const uint8_t stat_fields[VM_FACT_SUID + 1] = {
	        [VM_FACT_STATE] = STAT_STATE,
	        [VM_FACT_PPID] = STAT_PARENT,
	        [VM_FACT_PGID] = STAT_GROUP,
	        [VM_FACT_SID] = STAT_SESSION,
	        [VM_FACT_TERMINAL] = STAT_TERMINAL,
	        [VM_FACT_PRIORITY] = STAT_PRIORITY,
	        [VM_FACT_NICE] = STAT_NICE,
	        [VM_FACT_THREADS] = STAT_THREADS,
	        [VM_FACT_SIZE_BYTES] = STAT_SIZE_BYTES,
	        [VM_FACT_RESIDENT_PAGES] = STAT_RESIDENT_PAGES,
	        [VM_FACT_STACK_START] = STAT_STACK_START,
	        [VM_FACT_CPU] = STAT_PROCESSOR,
	        [VM_FACT_POLICY] = STAT_POLICY};
	int64_t stat[STAT_FIELDS];
	struct status status;

	if (fact >= ARRAY_SIZE(stat_fields))
		return 0;
	if (stat_fields[fact])
		return proc_stat(pid, stat) ? (uint64_t)stat[stat_fields[fact]] : 0;
	if (fact == VM_FACT_ARGC)
		return count_arguments(pid);
	if (!status_read(pid, &status))
		return 0;
	if (fact == VM_FACT_GID || fact == VM_FACT_EGID)
		return status.gids[fact == VM_FACT_GID ? ID_REAL : ID_EFFECTIVE];
	if (fact == VM_FACT_SUID)
		return status.uids[ID_SAVED];
	return status.uids[fact == VM_FACT_UID ? ID_REAL : ID_EFFECTIVE];
}

uint64_t facts_cpu_time_ns(pid_t tid)
{
	char times[256];

	proc_read(proc_path(tid, "schedstat"), times, sizeof(times));
	return strtoull(times, NULL, 10);
}

/* Its lines are like "[<0>] do_syscall_64+0x5b/0x80". */
void facts_kernel_stack(pid_t tid, struct buffer *out)
{
	char text[TEXT_SIZE], *rest;

	proc_read(proc_path(tid, "stack"), text, sizeof(text));
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		const char *name = skip_words(line, 1);

		if (!starts_with(name, "ptrace_"))
			buffer_printf(out, "%.*s\n", (int)strcspn(name, "/"), name);
	}
}

bool facts_stat(pid_t tid, int fd, struct stat *out)
{
	return stat(proc_descriptor_path(tid, fd).text, out) == 0;
}

static void put_path(pid_t tid, int fd, char *out, size_t room)
{
	if (readlink(proc_descriptor_path(tid, fd).text, out, room - 1) < 0)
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
	struct statfs system;
	bool is_open = statfs(proc_descriptor_path(tid, fd).text, &system) == 0;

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
	uint64_t id = proc_descriptor_number(tid, fd, "mnt_id:");
	struct buffer table = {0};
	char *rest;

	*out = '\0';
	if (id && proc_read_all(proc_path(tid, "mountinfo"), &table) && table.size) {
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
	char path[64], link[PATH_MAX] = "";

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u", (unsigned)(device >> 32),
	         (unsigned)device);
	if (readlink(path, link, sizeof(link) - 1) > 0)
		snprintf(out, room, "%s", basename(link));
	else
		put_mount(tid, fd, true, out, room);
}

static void put_arguments(pid_t pid, char *out, size_t room)
{
	char words[TEXT_SIZE];
	size_t size = proc_read(proc_path(pid, "cmdline"), words, sizeof(words));

	for (size_t i = 0; i + 1 < size; i++)
		if (!words[i])
			words[i] = ' ';
	put_text(out, room, words, strlen(words));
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
		*word = proc_descriptor_number(tid, (int)argument,
		                               request == VM_FILE_FLAGS ? "flags:" : "pos:");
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
