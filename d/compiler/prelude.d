/* What every script starts with. A script may define any of these names again. */

typedef char int8_t, __s8;
typedef short int16_t, __s16;
typedef int int32_t, __s32, pid_t, lwpid_t, processorid_t, taskid_t, projid_t, zoneid_t, boolean_t;
typedef long int64_t, intptr_t, ssize_t, ptrdiff_t, off_t, off64_t, time_t, clock_t, intmax_t;
typedef long long __s64, hrtime_t, longlong_t, offset_t, loff_t;
typedef unsigned char uint8_t, __u8, u8, uchar_t, u_char, bool, _Bool;
typedef unsigned short uint16_t, __u16, u16, ushort_t, u_short, ushort, in_port_t, sa_family_t;
typedef unsigned int uint32_t, __u32, u32, uint_t, u_int, uint, uid_t, gid_t, id_t, mode_t;
typedef unsigned int ipaddr_t, in_addr_t, socklen_t;
typedef unsigned long uint64_t, uintptr_t, size_t, ulong_t, u_long, ulong, dev_t, ino_t, uintmax_t;
typedef unsigned long long __u64, u64, u_longlong_t;
typedef char *caddr_t;

/* What the compiler of C has built in, and its headers use. */
typedef void *__builtin_va_list;
typedef float _Float32;
typedef double _Float64, _Float32x;
typedef long double _Float64x;
typedef union { uint64_t words[2]; long double for_alignment; } __int128_t, __uint128_t, _Float128;

typedef struct timespec { time_t tv_sec; long tv_nsec; } timespec_t, timestruc_t;
struct timeval { time_t tv_sec; long tv_usec; };
struct iovec { void *iov_base; size_t iov_len; };
struct in_addr { in_addr_t s_addr; };
typedef struct in6_addr {
	union {
		uint8_t s6_addr[16];
		uint16_t s6_addr16[8];
		uint32_t s6_addr32[4];
		union { uint8_t u6_addr8[16]; uint16_t u6_addr16[8]; uint32_t u6_addr32[4]; } in6_u;
	};
} in6_addr_t;
struct sockaddr { sa_family_t sa_family; char sa_data[14]; };
struct sockaddr_in { sa_family_t sin_family; in_port_t sin_port; struct in_addr sin_addr; char sin_zero[8]; };
struct sockaddr_in6 {
	sa_family_t sin6_family;
	in_port_t sin6_port;
	uint32_t sin6_flowinfo;
	struct in6_addr sin6_addr;
	uint32_t sin6_scope_id;
};
struct sockaddr_un { sa_family_t sun_family; char sun_path[108]; };
struct pollfd { int fd; short events, revents; };
struct msghdr {
	void *msg_name;
	socklen_t msg_namelen;
	struct iovec *msg_iov;
	size_t msg_iovlen;
	void *msg_control;
	size_t msg_controllen;
	int msg_flags;
};
union sigval { int sival_int; void *sival_ptr; };
struct utsname {
	char sysname[65], nodename[65], release[65], version[65], machine[65], domainname[65];
};

inline int NULL = 0;

enum {
	DTRACEFLT_UNKNOWN, DTRACEFLT_BADADDR, DTRACEFLT_BADALIGN, DTRACEFLT_ILLOP, DTRACEFLT_DIVZERO,
	DTRACEFLT_NOSCRATCH, DTRACEFLT_KPRIV, DTRACEFLT_UPRIV, DTRACEFLT_TUPOFLOW, DTRACEFLT_BADSTACK,
	DTRACEFLT_BADSIZE, DTRACEFLT_BADINDEX, DTRACEFLT_LIBRARY = 1000
};

/* Processes and threads. The fact's number is enum vm_process_fact. */
typedef struct psinfo {
	int pr_nlwp;
	pid_t pr_pid, pr_ppid, pr_pgid, pr_sid;
	uid_t pr_uid, pr_euid;
	gid_t pr_gid, pr_egid;
	int pr_argc;
	char pr_fname[16], pr_psargs[80];
	size_t pr_size, pr_rssize;
	uintptr_t pr_addr, pr_argv, pr_envp;
	dev_t pr_ttydev;
	char pr_dmodel;
	taskid_t pr_taskid;
	projid_t pr_projid;
	zoneid_t pr_zoneid;
	int pr_poolid, pr_contract;
} psinfo_t;

enum { PR_MODEL_ILP32 = 1, PR_MODEL_LP64 };
enum { SSLEEP = 1, SRUN, SZOMB, SSTOP, SIDL, SONPROC, SWAIT };

translator psinfo_t < pid_t P > {
	pr_pid = P;
	pr_ppid = __process_fact(P);
	pr_pgid = __process_fact(P | 1L << 32);
	pr_sid = __process_fact(P | 2L << 32);
	pr_uid = __process_fact(P | 3L << 32);
	pr_euid = __process_fact(P | 4L << 32);
	pr_gid = __process_fact(P | 5L << 32);
	pr_egid = __process_fact(P | 6L << 32);
	pr_nlwp = __process_fact(P | 7L << 32);
	pr_argc = __process_fact(P | 8L << 32);
	pr_fname = __process_name(P);
	pr_psargs = __process_args(P);
	pr_size = __process_fact(P | 11L << 32) / 1024;
	pr_rssize = __process_fact(P | 12L << 32) * __page_size / 1024;
	pr_addr = P;
	pr_argv = __process_fact(P | 13L << 32) + sizeof(long);
	pr_envp = __process_fact(P | 13L << 32) + sizeof(long) * (__process_fact(P | 8L << 32) + 2);
	pr_ttydev = __process_fact(P | 14L << 32) ? __process_fact(P | 14L << 32) : -1;
	pr_dmodel = PR_MODEL_LP64;
	pr_taskid = 0;
	pr_projid = 0;
	pr_zoneid = 0;
	pr_poolid = 0;
	pr_contract = 0;
};

typedef struct lwpsinfo {
	lwpid_t pr_lwpid;
	int pr_flag, pr_pri;
	char pr_nice, pr_oldpri, pr_cpu;
	processorid_t pr_onpro;
	char pr_name[16], pr_clname[8];
	char pr_state, pr_sname, pr_stype;
	uintptr_t pr_addr, pr_wchan;
} lwpsinfo_t;

/* The thread of a firing is running, even if sonde has stopped it for that. */
inline char __state_name[lwpid_t T] = T == tid ? 'O' : __process_fact(T | 17L << 32);
inline char __state[char S] =
	S == 'O' ? SONPROC : S == 'R' || S == 't' ? SRUN : S == 'Z' ? SZOMB : S == 'T' ? SSTOP : SSLEEP;
inline string __class[int POLICY] = POLICY == 1 || POLICY == 2 ? "RT" : "TS";

translator lwpsinfo_t < lwpid_t T > {
	pr_lwpid = T;
	pr_flag = 0;
	pr_pri = __process_fact(T | 9L << 32);
	pr_onpro = __process_fact(T | 10L << 32);
	pr_name = __process_name(T);
	pr_nice = __process_fact(T | 15L << 32);
	pr_clname = __class[__process_fact(T | 16L << 32)];
	pr_sname = __state_name[T];
	pr_state = __state[__state_name[T]];
	pr_stype = 0;
	pr_addr = T;
	pr_wchan = 0;
};

typedef struct cpuinfo { processorid_t cpu_id; } cpuinfo_t;

translator cpuinfo_t < processorid_t C > { cpu_id = C; };

inline psinfo_t *curpsinfo = xlate <psinfo_t *> (pid);
inline lwpsinfo_t *curlwpsinfo = xlate <lwpsinfo_t *> (tid);
inline cpuinfo_t *curcpu = xlate <cpuinfo_t *> (cpu);
inline string zonename = "global";
inline string execargs = __process_args(pid);
inline string cwd = __file_path(-100);

typedef struct siginfo { int si_signo, si_code, si_errno; pid_t si_pid; uid_t si_uid; void *si_addr; } siginfo_t;

/* proc:::signal-handle keeps these in the arguments that follow its own. */
translator siginfo_t < int S > {
	si_signo = S;
	si_code = arg3;
	si_errno = 0;
	si_pid = arg4;
	si_uid = arg5;
	si_addr = (void *)arg6;
};

/* Files, by descriptor. */
typedef struct fileinfo {
	string fi_name, fi_dirname, fi_pathname;
	offset_t fi_offset;
	string fi_fs, fi_mount;
	int fi_oflags;
} fileinfo_t;

inline string __folder[string PATH] = PATH[0] == '/' ? dirname(PATH) : "<none>";

translator fileinfo_t < int F > {
	fi_name = basename(__file_path(F));
	fi_dirname = __folder[__file_path(F)];
	fi_pathname = __file_path(F);
	fi_offset = __file_offset(F);
	fi_fs = __file_system(F);
	fi_mount = __file_mount(F);
	fi_oflags = __file_flags(F);
};

inline fileinfo_t fds[int fd] = xlate <fileinfo_t> (fd);

typedef struct devinfo {
	int dev_major, dev_minor, dev_instance;
	string dev_name, dev_statname, dev_pathname;
} devinfo_t;

translator devinfo_t < int F > {
	dev_major = __file_device(F) >> 32;
	dev_minor = __file_device(F);
	dev_instance = 0;
	dev_name = __device_name(F);
	dev_statname = __device_name(F);
	dev_pathname = strjoin("/dev/", __device_name(F));
};

enum { B_DONE = 2, B_ERROR = 4, B_PAGEIO = 0x10, B_PHYS = 0x20, B_READ = 0x40, B_WRITE = 0x100, B_ASYNC = 0x400 };

typedef struct bufinfo {
	int b_flags;
	size_t b_bcount;
	caddr_t b_addr;
	uint64_t b_blkno, b_lblkno;
	size_t b_resid, b_bufsize;
	int b_error;
	dev_t b_edev;
} bufinfo_t;

/* The io probes keep these in the arguments that follow their own. */
translator bufinfo_t < int F > {
	b_flags = arg3;
	b_bcount = arg4;
	b_bufsize = arg4;
	b_addr = (caddr_t)arg5;
	b_blkno = arg6 / 512;
	b_lblkno = arg6 / 512;
	b_resid = arg7;
	b_error = errno;
	b_edev = __file_device(F);
};
