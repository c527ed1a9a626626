/* A copy of the descriptor would tell its peer at once. But it would keep the socket open after the
 * target has closed it, and the kernel would give the socket our own cgroup's network class. */
#include "tracer/sockets.h"

#include <arpa/inet.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "tracer/own_filter.h"
#include "tracer/proc/files.h"

#define SAVED_NS (4 * NS_PER_S) /* how long an allowance that was not used is kept */

enum {
	SEARCH_PARTS = 20, /* searching takes at most this part of the time */
	NAMES_KEPT = 4096,
	HEX_WORD = 8,
	INODE_COLUMN = 9,
};

static struct {
	pthread_mutex_t lock;
	struct map names;   /* by inode, which no two sockets of the system share */
	uint64_t rested_ns; /* the kernel's tables are slow to search, so that is rationed */
} known = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The text is "ADDRESS:PORT" in hex, with each word of the address as the processor holds it.
 * Returns NULL for port 0. */
static char *format_address(const char *hex)
{
	size_t words = strcspn(hex, ":") / HEX_WORD;
	struct in6_addr address = {0};
	char text[INET6_ADDRSTRLEN];

	if ((words != 1 && words != 4) || hex[words * HEX_WORD] != ':')
		return NULL;
	for (size_t i = 0; i < words; i++) {
		char word[HEX_WORD + 1] = "";

		memcpy(word, hex + i * HEX_WORD, HEX_WORD);
		address.s6_addr32[i] = (uint32_t)strtoul(word, NULL, 16);
	}
	unsigned long port = strtoul(hex + words * HEX_WORD + 1, NULL, 16);

	if (!port)
		return NULL;
	if (words == 1 || IN6_IS_ADDR_V4MAPPED(&address))
		return mem_printf(
		        "%s:%lu",
		        inet_ntop(AF_INET, &address.s6_addr32[words - 1], text, sizeof(text)),
		        port);
	return mem_printf("[%s]:%lu", inet_ntop(AF_INET6, &address, text, sizeof(text)), port);
}

/* After its number, each line has the socket's own address and then its peer's. */
static char *search_table(pid_t tid, const char *table, uint64_t inode)
{
	FILE *file = fopen(proc_path(tid, table).text, "re");
	char line[512], *name = NULL;

	while (file && fgets(line, sizeof(line), file)) {
		char *columns[INODE_COLUMN + 1], *rest;
		size_t count = 0;

		while (count <= INODE_COLUMN &&
		       (columns[count] = strtok_r(count ? NULL : line, " ", &rest)))
			count++;
		if (count > INODE_COLUMN && strtoull(columns[INODE_COLUMN], NULL, 10) == inode) {
			name = format_address(columns[2]) ?: format_address(columns[1]);
			break;
		}
	}
	if (file)
		fclose(file);
	return name;
}

/* Returns a Unix socket's name or NULL, and sets *peer to the inode at its other end. */
static char *ask_about_unix(int link, uint32_t inode, uint32_t *peer)
{
	struct {
		struct nlmsghdr header;
		struct unix_diag_req body;
	} request = {{.nlmsg_len = sizeof(request),
	              .nlmsg_type = SOCK_DIAG_BY_FAMILY,
	              .nlmsg_flags = NLM_F_REQUEST},
	             {.sdiag_family = AF_UNIX,
	              .udiag_ino = inode,
	              .udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_PEER,
	              .udiag_cookie = {UINT32_MAX, UINT32_MAX}}};
	struct {
		struct nlmsghdr header;
		struct unix_diag_msg body;
		uint32_t attributes[128];
	} reply;
	ssize_t size =
	        write(link, &request, sizeof(request)) > 0 ? read(link, &reply, sizeof(reply)) : 0;
	int left = (int)(size - (ssize_t)offsetof(__typeof__(reply), attributes));
	char *name = NULL;

	if (left <= 0 || reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
		return NULL;
	for (struct rtattr *each = (void *)reply.attributes; RTA_OK(each, left);
	     each = RTA_NEXT(each, left)) {
		const char *data = RTA_DATA(each);
		int length = (int)RTA_PAYLOAD(each);

		if (each->rta_type == UNIX_DIAG_PEER && length == sizeof(*peer))
			memcpy(peer, data, sizeof(*peer));
		else if (each->rta_type == UNIX_DIAG_NAME && length > 0 && !name)
			name = *data ? mem_strndup(data, (size_t)length)
			             : mem_printf("@%.*s", length - 1, data + 1);
	}
	return name;
}

/* /proc does not say which socket a client is connected to. This finds only those in our own
 * network namespace. */
static char *search_unix(uint64_t inode)
{
	uint32_t peer = 0, ignored;

	if (!own_filter_tolerates_netlink())
		return NULL;
	int link = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);

	if (link < 0)
		return NULL;
	char *name = ask_about_unix(link, (uint32_t)inode, &peer);

	if (!name && peer)
		name = ask_about_unix(link, peer, &ignored);
	close(link);
	return name;
}

static char *search(pid_t tid, const char *protocol, uint64_t inode)
{
	static const char *const tables[][2] = {{"TCP", "net/tcp"},
	                                        {"TCPv6", "net/tcp6"},
	                                        {"UDP", "net/udp"},
	                                        {"UDPv6", "net/udp6"}};

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		if (!strcmp(protocol, tables[i][0]))
			return search_table(tid, tables[i][1], inode);
	return !strcmp(protocol, "UNIX") ? search_unix(inode) : NULL;
}

/* The caller holds the lock. */
static char *find_new_name(pid_t tid, const char *protocol, uint64_t inode)
{
	uint64_t now_ns = clock_now_ns(), cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	if (now_ns < known.rested_ns)
		return mem_printf("%s socket", protocol);
	char *name = search(tid, protocol, inode) ?: mem_printf("%s socket", protocol);

	known.rested_ns = MAX_OF(known.rested_ns, now_ns - MIN_OF(now_ns, SAVED_NS)) +
	                  SEARCH_PARTS * (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
	if (known.names.count == NAMES_KEPT)
		map_free_with_values(&known.names);
	map_put(&known.names, inode, mem_strdup(name));
	return name;
}

char *socket_name(pid_t tid, const char *protocol, uint64_t inode)
{
	pthread_mutex_lock(&known.lock);
	const char *found = map_get(&known.names, inode);
	char *name = found ? mem_strdup(found) : find_new_name(tid, protocol, inode);

	pthread_mutex_unlock(&known.lock);
	return name;
}

char *socket_protocol(pid_t tid, int fd)
{
	char protocol[32] = "";

	if (getxattr(proc_descriptor_path(tid, fd).text, "system.sockprotoname", protocol,
	             sizeof(protocol) - 1) <= 0)
		return NULL;
	return mem_strndup(protocol, strcspn(protocol, "-"));
}
