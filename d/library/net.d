/* The ip, tcp and udp providers.
 *
 * arg0 is the packet, arg1 its socket and arg2 its IP header; any may be NULL. For tcp and udp,
 * arg3 is the socket again, arg4 their own header, arg5 the old state, arg6 the state as Linux
 * numbers it, and arg7 whether the packet is coming in. */

enum {
	IPPROTO_IP = 0, IPPROTO_HOPOPTS = 0, IPPROTO_ICMP = 1, IPPROTO_IGMP = 2, IPPROTO_GGP = 3,
	IPPROTO_IPIP = 4, IPPROTO_ENCAP = 4, IPPROTO_TCP = 6, IPPROTO_EGP = 8, IPPROTO_PUP = 12,
	IPPROTO_UDP = 17, IPPROTO_IDP = 22, IPPROTO_IPV6 = 41, IPPROTO_ROUTING = 43,
	IPPROTO_FRAGMENT = 44, IPPROTO_RSVP = 46, IPPROTO_GRE = 47, IPPROTO_ESP = 50, IPPROTO_AH = 51,
	IPPROTO_ICMPV6 = 58, IPPROTO_NONE = 59, IPPROTO_DSTOPTS = 60, IPPROTO_HELLO = 63,
	IPPROTO_ND = 77, IPPROTO_EON = 80, IPPROTO_OSPF = 89, IPPROTO_PIM = 103, IPPROTO_SCTP = 132,
	IPPROTO_RAW = 255, IPPROTO_MAX = 256
};

enum { IPH_MF = 0x2000, IPH_DF = 0x4000 };

enum {
	TH_FIN = 1, TH_SYN = 2, TH_RST = 4, TH_PUSH = 8, TH_PSH = 8, TH_ACK = 0x10, TH_URG = 0x20,
	TH_ECE = 0x40, TH_CWR = 0x80
};

enum {
	TCP_STATE_CLOSED = -6, TCP_STATE_IDLE, TCP_STATE_BOUND, TCP_STATE_LISTEN, TCP_STATE_SYN_SENT,
	TCP_STATE_SYN_RECEIVED, TCP_STATE_ESTABLISHED, TCP_STATE_CLOSE_WAIT, TCP_STATE_FIN_WAIT_1,
	TCP_STATE_CLOSING, TCP_STATE_LAST_ACK, TCP_STATE_FIN_WAIT_2, TCP_STATE_TIME_WAIT
};

this int __value;

inline string tcp_state_string[int32_t STATE] = (
	this->__value = STATE,
	this->__value == TCP_STATE_CLOSED ? "state-closed" :
	this->__value == TCP_STATE_IDLE ? "state-idle" :
	this->__value == TCP_STATE_BOUND ? "state-bound" :
	this->__value == TCP_STATE_LISTEN ? "state-listen" :
	this->__value == TCP_STATE_SYN_SENT ? "state-syn-sent" :
	this->__value == TCP_STATE_SYN_RECEIVED ? "state-syn-received" :
	this->__value == TCP_STATE_ESTABLISHED ? "state-established" :
	this->__value == TCP_STATE_CLOSE_WAIT ? "state-close-wait" :
	this->__value == TCP_STATE_FIN_WAIT_1 ? "state-fin-wait-1" :
	this->__value == TCP_STATE_CLOSING ? "state-closing" :
	this->__value == TCP_STATE_LAST_ACK ? "state-last-ack" :
	this->__value == TCP_STATE_FIN_WAIT_2 ? "state-fin-wait-2" :
	this->__value == TCP_STATE_TIME_WAIT ? "state-time-wait" : "<unknown>");

typedef int netstackid_t;

typedef struct pktinfo { uintptr_t pkt_addr; } pktinfo_t;

typedef struct csinfo {
	uintptr_t cs_addr;
	uint64_t cs_cid;
	pid_t cs_pid;
	zoneid_t cs_zoneid;
} csinfo_t;

typedef struct ipinfo {
	uint8_t ip_ver;
	uint32_t ip_plength;
	string ip_saddr, ip_daddr;
} ipinfo_t;

typedef struct ifinfo {
	string if_name;
	int8_t if_local;
	netstackid_t if_ipstack;
	uintptr_t if_addr;
} ifinfo_t;

typedef struct ipv4info {
	uint8_t ipv4_ver, ipv4_ihl, ipv4_tos;
	uint16_t ipv4_length, ipv4_ident;
	uint8_t ipv4_flags;
	uint16_t ipv4_offset;
	uint8_t ipv4_ttl, ipv4_protocol;
	string ipv4_protostr;
	uint16_t ipv4_checksum;
	ipaddr_t ipv4_src, ipv4_dst;
	string ipv4_saddr, ipv4_daddr;
	struct `iphdr *ipv4_hdr;
} ipv4info_t;

typedef struct ipv6info {
	uint8_t ipv6_ver, ipv6_tclass;
	uint32_t ipv6_flow;
	uint16_t ipv6_plen;
	uint8_t ipv6_nexthdr;
	string ipv6_nextstr;
	uint8_t ipv6_hlim;
	in6_addr_t *ipv6_src, *ipv6_dst;
	string ipv6_saddr, ipv6_daddr;
	struct `ipv6hdr *ipv6_hdr;
} ipv6info_t;

typedef struct tcpinfo {
	uint16_t tcp_sport, tcp_dport;
	uint32_t tcp_seq, tcp_ack;
	uint8_t tcp_offset, tcp_flags;
	uint16_t tcp_window, tcp_checksum, tcp_urgent;
	struct `tcphdr *tcp_hdr;
} tcpinfo_t;

typedef struct tcpsinfo {
	uintptr_t tcps_addr;
	int tcps_local, tcps_active;
	uint16_t tcps_lport, tcps_rport;
	string tcps_laddr, tcps_raddr;
	int32_t tcps_state;
	uint32_t tcps_iss, tcps_suna, tcps_snxt, tcps_rack, tcps_rnxt, tcps_swnd;
	int32_t tcps_snd_ws;
	uint32_t tcps_rwnd;
	int32_t tcps_rcv_ws;
	uint32_t tcps_cwnd, tcps_cwnd_ssthresh, tcps_sack_fack, tcps_sack_snxt, tcps_rto, tcps_mss;
	int tcps_retransmit;
} tcpsinfo_t;

typedef struct tcplsinfo { int32_t tcps_state; } tcplsinfo_t;

typedef struct udpinfo {
	uint16_t udp_sport, udp_dport, udp_length, udp_checksum;
	struct `udphdr *udp_hdr;
} udpinfo_t;

typedef struct udpsinfo {
	uintptr_t udps_addr;
	uint16_t udps_lport, udps_rport;
	string udps_laddr, udps_raddr;
} udpsinfo_t;

/* ---- Sockets ---- */

inline int __linux_state[struct `sock *S] = S ? S->__sk_common.skc_state : `TCP_CLOSE;

/* A half-open or timed-out connection has only the start of a socket. */
inline int __is_whole[struct `sock *S] =
	S && __linux_state[S] != `TCP_NEW_SYN_RECV && __linux_state[S] != `TCP_TIME_WAIT;

/* The kernel sends resets from a raw socket of its own. */
inline int __is_stream[struct `sock *S] = S->sk_protocol == IPPROTO_TCP && S->sk_type == `SOCK_STREAM;
inline int __is_tcp[struct `sock *S] = __is_whole[S] && __is_stream[S];

/* An accepted socket has inherited its listener's backlog. */
inline int __is_active[struct `sock *S] =
	__is_tcp[S] && __linux_state[S] != `TCP_LISTEN && !S->sk_max_ack_backlog;

/* Packets come and go whichever task runs, so the process that last used each socket is noted. That
 * is left out if the script sees the whole system and does not ask. */
pid_t __owners[struct `sock *];

inline int __needs_owners = !__sees_system() || __is_used(__owners);

inline void __note_owner[struct `socket *S] = {
	if (S->sk && (S->sk->__sk_common.skc_family == AF_INET || S->sk->__sk_common.skc_family == AF_INET6))
		__owners[S->sk] = pid;
};

inline pid_t __owner_of[struct `sock *S] = __owners[
	S && __linux_state[S] == `TCP_NEW_SYN_RECV ? ((struct `request_sock *)S)->__req_common.skc_listener : S];

inline int __traces_socket[struct `sock *S] = __sees_system() ? 1 :
	__owner_of[S] || (!__is_whole[S] || S->sk_kern_sock) && __linux_state[S] != `TCP_NEW_SYN_RECV &&
	__task_is_traced(curthread);

/* ---- Routines ---- */

this struct `sk_buff *__packet;
this struct `sock *__socket;
this uint8_t *__ip, *__header;

inline int __version[uint8_t *IP] = IP ? *IP >> 4 : 0;

inline void __read_packet[struct `sk_buff *PACKET, struct `sock *S] = {
	this->__packet = PACKET;
	this->__socket = S;
	this->__ip = this->__packet->head + this->__packet->network_header;
	this->__header = this->__packet->head + this->__packet->transport_header;
};

/* Of the packet that is going out, or 0 if it is only being forwarded. IPv6 may have a header of
 * options in between. */
inline int __own_protocol =
	this->__packet->skb_iif && !this->__socket ? 0 :
	__version[this->__ip] == 4 ? this->__ip[9] :
	this->__header == this->__ip + 40 ? this->__ip[6] : this->__ip[40];

inline void __read_outgoing = {
	__read_packet[__site(2), ((struct `sk_buff *)__site(2))->sk];
};

inline void __read_incoming = {
	__read_packet[__site(0), ((struct `sk_buff *)__site(0))->sk];
};

inline void __fire_ip = {
	if (__traces_socket[this->__socket])
		__fire(this->__packet, this->__socket, this->__ip, this->__packet->dev,
			__version[this->__ip] == 4 ? this->__ip : NULL,
			__version[this->__ip] == 6 ? this->__ip : NULL);
};

inline void __fire_segment[int INCOMING] = {
	if (__traces_socket[this->__socket])
		__fire(this->__packet, this->__socket, this->__ip, this->__socket, this->__header, 0,
			__linux_state[this->__socket], INCOMING);
};

inline void __fire_incoming[struct `sk_buff *PACKET, struct `sock *S] = {
	__read_packet[PACKET, S];
	__fire_segment[1];
};

/* If another processor completes the handshake first, a segment that has been through the
 * listener's filter goes through the new socket's too. The last two arguments of tcp_check_req say
 * whether it is a fast open, and whether that has happened. */
int __is_filtered_again[struct `sk_buff *];

inline void __note_lost_request = {
	if (!__site_result() && !(char)__site(3) && *(char *)__site(4))
		__is_filtered_again[__site(1)] = 1;
};

inline void __fire_filtered = {
	if (__is_stream[__site(0)]) {
		if (__is_filtered_again[__site(1)])
			__is_filtered_again[__site(1)] = 0;
		else
			__fire_incoming[__site(1), __site(0)];
	}
};

inline void __fire_outgoing[int PROTOCOL, int CONDITION] = {
	__read_outgoing;
	if (__own_protocol == PROTOCOL && CONDITION)
		__fire_segment[0];
};

inline int __segment_flags = this->__header[13] & (TH_SYN | TH_ACK | TH_RST);
inline struct `tcp_sock *__connection = (struct `tcp_sock *)this->__socket;

inline int __is_first_syn = __segment_flags == TH_SYN && __is_tcp[this->__socket] &&
	__connection->segs_out == 1;

/* A client's second segment ends the handshake. */
inline int __is_last_of_handshake = __segment_flags == TH_ACK && __is_active[this->__socket] &&
	__connection->segs_out - __connection->total_retrans == 2 && __connection->bytes_acked;

/* A reset has no sequence number if it answers a segment that belongs to no connection. */
inline int __is_refusal = __segment_flags == (TH_RST | TH_ACK) && !__is_tcp[this->__socket] &&
	!((struct `tcphdr *)this->__header)->seq;

inline void __fire_state_change[struct `sock *S, int OLD, int NEW] = {
	if (OLD != NEW && S->sk_protocol == IPPROTO_TCP && __traces_socket[S])
		__fire(0, S, 0, S, 0, OLD, NEW);
};

/* ---- Translators ---- */

translator pktinfo_t < struct `sk_buff *PACKET > { pkt_addr = (uintptr_t)PACKET; };

translator csinfo_t < struct `sock *S > {
	cs_addr = (uintptr_t)S;
	cs_cid = (uintptr_t)S;
	cs_pid = __owner_of[S];
	cs_zoneid = 0;
};

inline string __address[uint8_t *IP, int IS_SOURCE] =
	!IP ? "<unknown>" :
	__version[IP] == 4 ? inet_ntoa((ipaddr_t *)(IP + (IS_SOURCE ? 12 : 16))) :
	inet_ntoa6((in6_addr_t *)(IP + (IS_SOURCE ? 8 : 24)));

translator ipinfo_t < uint8_t *IP > {
	ip_ver = __version[IP];
	ip_plength = !IP ? 0 : __version[IP] == 4 ?
		ntohs(((struct `iphdr *)IP)->tot_len) - 4 * (*IP & 15) :
		ntohs(((struct `ipv6hdr *)IP)->payload_len);
	ip_saddr = __address[IP, 1];
	ip_daddr = __address[IP, 0];
};

/* The flag is IFF_LOOPBACK. */
translator ifinfo_t < struct `net_device *D > {
	if_name = D ? stringof(D->name) : "<null>";
	if_local = D && D->flags & 8;
	if_ipstack = D ? __either(D->nd_net.net->ns.inum, 0) : 0;
	if_addr = (uintptr_t)D;
};

inline string __protocol_name[int PROTOCOL] = (
	this->__value = PROTOCOL,
	this->__value == IPPROTO_TCP ? "TCP" :
	this->__value == IPPROTO_UDP ? "UDP" :
	this->__value == IPPROTO_IP ? "IP" :
	this->__value == IPPROTO_ICMP ? "ICMP" :
	this->__value == IPPROTO_IGMP ? "IGMP" :
	this->__value == IPPROTO_EGP ? "EGP" :
	this->__value == IPPROTO_IPV6 ? "IPv6" :
	this->__value == IPPROTO_ROUTING ? "ROUTE" :
	this->__value == IPPROTO_ESP ? "ESP" :
	this->__value == IPPROTO_AH ? "AH" :
	this->__value == IPPROTO_ICMPV6 ? "ICMPv6" :
	this->__value == IPPROTO_OSPF ? "OSPF" :
	this->__value == IPPROTO_SCTP ? "SCTP" :
	this->__value == IPPROTO_RAW ? "RAW" : lltostr(this->__value));

translator ipv4info_t < struct `iphdr *H > {
	ipv4_ver = H ? H->version : 0;
	ipv4_ihl = H ? 4 * H->ihl : 0;
	ipv4_tos = H ? H->tos : 0;
	ipv4_length = H ? ntohs(H->tot_len) : 0;
	ipv4_ident = H ? ntohs(H->id) : 0;
	ipv4_flags = H ? ntohs(H->frag_off) >> 13 << 1 : 0;
	ipv4_offset = H ? ntohs(H->frag_off) & 0x1fff : 0;
	ipv4_ttl = H ? H->ttl : 0;
	ipv4_protocol = H ? H->protocol : 0;
	ipv4_protostr = H ? __protocol_name[H->protocol] : "<null>";
	ipv4_checksum = H ? ntohs(H->check) : 0;
	ipv4_src = H ? H->saddr : 0;
	ipv4_dst = H ? H->daddr : 0;
	ipv4_saddr = H ? inet_ntoa(&H->saddr) : "<null>";
	ipv4_daddr = H ? inet_ntoa(&H->daddr) : "<null>";
	ipv4_hdr = H;
};

translator ipv6info_t < struct `ipv6hdr *H > {
	ipv6_ver = H ? H->version : 0;
	ipv6_tclass = H ? ntohl(*(uint32_t *)H) >> 20 : 0;
	ipv6_flow = H ? ntohl(*(uint32_t *)H) & 0xfffff : 0;
	ipv6_plen = H ? ntohs(H->payload_len) : 0;
	ipv6_nexthdr = H ? H->nexthdr : 0;
	ipv6_nextstr = H ? __protocol_name[H->nexthdr] : "<null>";
	ipv6_hlim = H ? H->hop_limit : 0;
	ipv6_src = H ? (in6_addr_t *)&H->saddr : NULL;
	ipv6_dst = H ? (in6_addr_t *)&H->daddr : NULL;
	ipv6_saddr = H ? inet_ntoa6(&H->saddr) : "<null>";
	ipv6_daddr = H ? inet_ntoa6(&H->daddr) : "<null>";
	ipv6_hdr = H;
};

translator tcpinfo_t < struct `tcphdr *H > {
	tcp_sport = H ? ntohs(H->source) : 0;
	tcp_dport = H ? ntohs(H->dest) : 0;
	tcp_seq = H ? ntohl(H->seq) : 0;
	tcp_ack = H ? ntohl(H->ack_seq) : 0;
	tcp_offset = H ? 4 * H->doff : 0;
	tcp_flags = H ? ((uint8_t *)H)[13] : 0;
	tcp_window = H ? ntohs(H->window) : 0;
	tcp_checksum = H ? ntohs(H->check) : 0;
	tcp_urgent = H ? ntohs(H->urg_ptr) : 0;
	tcp_hdr = H;
};

translator udpinfo_t < struct `udphdr *H > {
	udp_sport = ntohs(H->source);
	udp_dport = ntohs(H->dest);
	udp_length = ntohs(H->len);
	udp_checksum = ntohs(H->check);
	udp_hdr = H;
};

/* The ends of a connection are read from its packet if there is one, since the socket may be a
 * listener, unconnected or missing. An IPv6 socket has 127.0.0.6 where IPv4's address would be. */
inline int __is_ipv6[struct `sock_common *S] = S->skc_family == AF_INET6 &&
	(!S->skc_rcv_saddr || S->skc_rcv_saddr == htonl(0x7f000006));

inline string __end_address[struct `sock_common *S, int IS_LOCAL] =
	arg2 ? __address[(uint8_t *)arg2, IS_LOCAL != arg7] :
	__is_ipv6[S] ? __either(inet_ntoa6(IS_LOCAL ? &S->skc_v6_rcv_saddr : &S->skc_v6_daddr), "<unknown>") :
	inet_ntoa(IS_LOCAL ? &S->skc_rcv_saddr : &S->skc_daddr);

inline uint16_t __end_port[struct `inet_sock *S, int IS_LOCAL] = ntohs(
	arg4 ? ((uint16_t *)arg4)[IS_LOCAL == arg7] :
	IS_LOCAL ? S->inet_sport : S->sk.__sk_common.skc_dport);

inline int __tcp_state[int STATE] =
	STATE == `TCP_ESTABLISHED ? TCP_STATE_ESTABLISHED :
	STATE == `TCP_SYN_SENT ? TCP_STATE_SYN_SENT :
	STATE == `TCP_SYN_RECV || STATE == `TCP_NEW_SYN_RECV ? TCP_STATE_SYN_RECEIVED :
	STATE == `TCP_FIN_WAIT1 ? TCP_STATE_FIN_WAIT_1 :
	STATE == `TCP_FIN_WAIT2 ? TCP_STATE_FIN_WAIT_2 :
	STATE == `TCP_TIME_WAIT ? TCP_STATE_TIME_WAIT :
	STATE == `TCP_CLOSE_WAIT ? TCP_STATE_CLOSE_WAIT :
	STATE == `TCP_LAST_ACK ? TCP_STATE_LAST_ACK :
	STATE == `TCP_LISTEN ? TCP_STATE_LISTEN :
	STATE == `TCP_CLOSING ? TCP_STATE_CLOSING : TCP_STATE_CLOSED;

inline int __has_tcp[struct `tcp_sock *T] = __is_tcp[(struct `sock *)T];

/* Linux counts its congestion window in segments. It counts a client's SYN among the bytes that
 * have been acknowledged, but not a server's. */
translator tcpsinfo_t < struct `tcp_sock *T > {
	tcps_addr = (uintptr_t)T;
	tcps_local = __end_address[(void *)T, 1] == __end_address[(void *)T, 0];
	tcps_active = __is_active[(void *)T];
	tcps_lport = __end_port[(void *)T, 1];
	tcps_rport = __end_port[(void *)T, 0];
	tcps_laddr = __end_address[(void *)T, 1];
	tcps_raddr = __end_address[(void *)T, 0];
	tcps_state = __tcp_state[arg6];
	tcps_iss = __has_tcp[T] ? T->snd_una - T->bytes_acked - !__is_active[(void *)T] : 0;
	tcps_suna = __has_tcp[T] ? T->snd_una : 0;
	tcps_snxt = __has_tcp[T] ? T->snd_nxt : 0;
	tcps_rack = __has_tcp[T] ? T->rcv_wup : 0;
	tcps_rnxt = __has_tcp[T] ? T->rcv_nxt : 0;
	tcps_swnd = __has_tcp[T] ? T->snd_wnd : 0;
	tcps_snd_ws = __has_tcp[T] ? T->rx_opt.snd_wscale : 0;
	tcps_rwnd = __has_tcp[T] ? T->rcv_wnd : 0;
	tcps_rcv_ws = __has_tcp[T] ? T->rx_opt.rcv_wscale : 0;
	tcps_cwnd = __has_tcp[T] ? T->snd_cwnd * T->mss_cache : 0;
	tcps_cwnd_ssthresh = !__has_tcp[T] ? 0 : T->snd_ssthresh > 0x7fffffff / (T->mss_cache | 1) ?
		0x7fffffff : T->snd_ssthresh * T->mss_cache;
	tcps_sack_fack = !__has_tcp[T] ? 0 : !T->sacked_out ? T->snd_una : !T->highest_sack ?
		T->snd_nxt : ((struct `tcp_skb_cb *)T->highest_sack->cb)->seq;
	tcps_sack_snxt = !__has_tcp[T] ? 0 : !T->retransmit_skb_hint ? T->snd_una :
		((struct `tcp_skb_cb *)T->retransmit_skb_hint->cb)->seq;
	tcps_rto = __has_tcp[T] ? T->inet_conn.icsk_rto * __ns_per_tick / 1000000 : 0;
	tcps_mss = __has_tcp[T] ? T->mss_cache : 0;
	tcps_retransmit = arg4 && !arg7 && __has_tcp[T] &&
		(int)(ntohl(((struct `tcphdr *)arg4)->seq) - T->snd_nxt) < 0 &&
		(xlate <ipinfo_t> ((uint8_t *)arg2).ip_plength > 4 * ((struct `tcphdr *)arg4)->doff ||
		((uint8_t *)arg4)[13] & (TH_SYN | TH_FIN));
};

translator tcplsinfo_t < int64_t STATE > { tcps_state = __tcp_state[STATE]; };

translator udpsinfo_t < struct `udp_sock *U > {
	udps_addr = (uintptr_t)U;
	udps_lport = __end_port[(void *)U, 1];
	udps_rport = __end_port[(void *)U, 0];
	udps_laddr = __end_address[(void *)U, 1];
	udps_raddr = __end_address[(void *)U, 0];
};
