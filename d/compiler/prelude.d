/* What every script starts with. A script may define any of these names again. */

typedef char int8_t, __s8;
typedef short int16_t, __s16;
typedef int int32_t, __s32, pid_t, lwpid_t, processorid_t, taskid_t, projid_t, zoneid_t, boolean_t;
typedef int psetid_t, chipid_t, lgrp_id_t, poolid_t;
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

/* Processes and threads. */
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
	int pr_flag, pr_wstat;
	timestruc_t pr_start;
} psinfo_t;

enum { PR_MODEL_ILP32 = 1, PR_MODEL_LP64 };
enum { SSLEEP = 1, SRUN, SZOMB, SSTOP, SIDL, SONPROC, SWAIT };

typedef struct lwpsinfo {
	lwpid_t pr_lwpid;
	int pr_flag, pr_pri;
	char pr_nice, pr_oldpri, pr_cpu;
	processorid_t pr_onpro;
	char pr_name[16], pr_clname[8];
	char pr_state, pr_sname, pr_stype;
	uintptr_t pr_addr, pr_wchan;
	short pr_syscall;
	processorid_t pr_bindpro;
	psetid_t pr_bindpset;
	lgrp_id_t pr_lgrp;
	timestruc_t pr_start, pr_time;
} lwpsinfo_t;

typedef struct cpuinfo {
	processorid_t cpu_id;
	psetid_t cpu_pset;
	chipid_t cpu_chip;
	lgrp_id_t cpu_lgrp;
} cpuinfo_t;

inline string zonename = "global";

typedef struct siginfo {
	int si_signo, si_code, si_errno;
	pid_t si_pid;
	uid_t si_uid;
	void *si_addr;
	int si_status;
} siginfo_t;

/* Files and devices. */
typedef struct fileinfo {
	string fi_name, fi_dirname, fi_pathname;
	offset_t fi_offset;
	string fi_fs, fi_mount;
	int fi_oflags;
} fileinfo_t;

inline string __folder[string PATH] = PATH[0] == '/' ? dirname(PATH) : "<none>";

typedef struct devinfo {
	int dev_major, dev_minor, dev_instance;
	string dev_name, dev_statname, dev_pathname;
} devinfo_t;

enum {
	B_BUSY = 1, B_DONE = 2, B_ERROR = 4, B_PAGEIO = 0x10, B_PHYS = 0x20, B_READ = 0x40,
	B_WRITE = 0x100, B_ASYNC = 0x400
};

typedef struct bufinfo {
	int b_flags;
	size_t b_bcount;
	caddr_t b_addr;
	uint64_t b_blkno, b_lblkno;
	size_t b_resid, b_bufsize;
	int b_error;
	dev_t b_edev;
	caddr_t b_iodone;
} bufinfo_t;
