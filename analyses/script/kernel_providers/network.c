/* tcp, udp and ip. Their routines are in d/library/net.d. */
#include "analyses/script/kernel_providers/events.h"

#define PACKET                                                                                     \
	"xlate <pktinfo_t *> ((struct `sk_buff *)arg0);xlate <csinfo_t *> ((struct `sock *)arg1);" \
	"xlate <ipinfo_t *> ((uint8_t *)arg2);"
#define CONNECTION "xlate <tcpsinfo_t *> ((struct `tcp_sock *)arg3);"
#define SEGMENT PACKET CONNECTION "xlate <tcpinfo_t *> ((struct `tcphdr *)arg4)"
#define DATAGRAM                                                                                   \
	PACKET "xlate <udpsinfo_t *> ((struct `udp_sock *)arg3);"                                  \
	       "xlate <udpinfo_t *> ((struct `udphdr *)arg4)"
#define IP_PACKET                                                                                  \
	PACKET "xlate <ifinfo_t *> ((struct `net_device *)arg3);"                                  \
	       "xlate <ipv4info_t *> ((struct `iphdr *)arg4);"                                     \
	       "xlate <ipv6info_t *> ((struct `ipv6hdr *)arg5)"

/* A kernel may have no IPv6. */
#define OPTIONAL .is_optional = true
#define OUTPUT(routine)                                                                            \
	FIRES(ENTRY("ip_finish_output", "net sock sk_buff"), routine, ANY_TASK),                   \
	        FIRES(ENTRY("ip6_finish_output", "net sock sk_buff"), routine, ANY_TASK, OPTIONAL)
#define TCP_OUTPUT(condition) OUTPUT("__fire_outgoing[IPPROTO_TCP, " condition "]")

#define NOTE_OWNER "__needs_owners ? __note_owner[__site(0)] : 0"
#define NET_EVENT(name, arguments, ...)                                                            \
	EVENT(name, arguments, __VA_ARGS__,                                                        \
	      BEFORE(ENTRY("security_socket_post_create", "socket"), NOTE_OWNER),                  \
	      BEFORE(ENTRY("security_socket_sendmsg", "socket"), NOTE_OWNER),                      \
	      BEFORE(ENTRY("security_socket_recvmsg", "socket"), NOTE_OWNER),                      \
	      BEFORE(ENTRY("security_sk_clone", "sock sock"),                                      \
	             "__needs_owners ? __owners[__site(1)] = __owners[__site(0)] : 0", ANY_TASK),  \
	      AFTER(ENTRY("security_sk_free", "sock"),                                             \
	            "__needs_owners ? __owners[__site(0)] = 0 : 0", ANY_TASK))

#define INCOMING_IF(condition) "{ if (" condition ") __fire_incoming[__site(1), __site(0)]; }"

/* A segment goes through its socket's filter, or finds a connection that has timed out, or finds
 * nothing and is reset. */
static const struct kernel_event_row tcp_events[] = {
        NET_EVENT("connect-request", SEGMENT, TCP_OUTPUT("__is_first_syn")),
        NET_EVENT("connect-established", SEGMENT, TCP_OUTPUT("__is_last_of_handshake")),
        NET_EVENT("connect-refused", SEGMENT,
                  FIRES(ENTRY("tcp_reset", "sock sk_buff"),
                        INCOMING_IF("__linux_state[__site(0)] == `TCP_SYN_SENT"), ANY_TASK)),
        NET_EVENT("accept-established", SEGMENT,
                  FIRES(ENTRY("tcp_init_transfer", "sock - sk_buff"),
                        "{ if (__linux_state[__site(0)] == `TCP_SYN_RECV) "
                        "__fire_incoming[__site(2), __site(0)]; }",
                        ANY_TASK)),
        NET_EVENT("accept-refused", SEGMENT, TCP_OUTPUT("__is_refusal")),
        NET_EVENT("send", SEGMENT, TCP_OUTPUT("1")),
        NET_EVENT("receive", SEGMENT,
                  FIRES(ENTRY("sk_filter_trim_cap", "sock sk_buff"), "__fire_filtered", ANY_TASK),
                  BEFORE(RETURN("tcp_check_req", "sock sk_buff request_sock - -"),
                         "__note_lost_request", ANY_TASK, OPTIONAL),
                  FIRES(ENTRY("tcp_timewait_state_process", "inet_timewait_sock sk_buff"),
                        "__fire_incoming[__site(1), __site(0)]", ANY_TASK),
                  FIRES(ENTRY("tcp_v4_send_reset", "sock sk_buff"), INCOMING_IF("!__site(0)"),
                        ANY_TASK),
                  FIRES(ENTRY("tcp_v6_send_reset", "sock sk_buff"), INCOMING_IF("!__site(0)"),
                        ANY_TASK, OPTIONAL)),
        NET_EVENT("state-change", SEGMENT ";xlate <tcplsinfo_t *> (arg5)",
                  FIRES(TRACEPOINT("inet_sock_set_state", "sock - -"),
                        "__fire_state_change[__site(0), (int)__site(1), (int)__site(2)]",
                        ANY_TASK)),
};

static const struct kernel_event_row udp_events[] = {
        NET_EVENT("send", DATAGRAM, OUTPUT("__fire_outgoing[IPPROTO_UDP, 1]")),
        NET_EVENT("receive", DATAGRAM,
                  FIRES(ENTRY("__udp_enqueue_schedule_skb", "sock sk_buff"),
                        "__fire_incoming[__site(1), __site(0)]", ANY_TASK)),
};

static const struct kernel_event_row ip_events[] = {
        NET_EVENT("send", IP_PACKET, OUTPUT("{ __read_outgoing; __fire_ip; }")),
        NET_EVENT("receive", IP_PACKET,
                  FIRES(ENTRY("ip_local_deliver", "sk_buff"), "{ __read_incoming; __fire_ip; }",
                        ANY_TASK),
                  FIRES(ENTRY("ip6_input", "sk_buff"), "{ __read_incoming; __fire_ip; }", ANY_TASK,
                        OPTIONAL)),
};

const struct event_provider tcp_provider = {EVENT_PROVIDER("tcp", TCP_IDS, tcp_events)};
const struct event_provider udp_provider = {EVENT_PROVIDER("udp", UDP_IDS, udp_events)};
const struct event_provider ip_provider = {EVENT_PROVIDER("ip", IP_IDS, ip_events)};
