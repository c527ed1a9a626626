/* What the translators are under ptrace, where sonde asks /proc. */

struct msghdr {
	void *msg_name;
	socklen_t msg_namelen;
	struct iovec *msg_iov;
	size_t msg_iovlen;
	void *msg_control;
	size_t msg_controllen;
	int msg_flags;
};

/* The fact's number is enum vm_process_fact. */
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

translator cpuinfo_t < processorid_t C > { cpu_id = C; };

inline psinfo_t *curpsinfo = xlate <psinfo_t *> (pid);
inline lwpsinfo_t *curlwpsinfo = xlate <lwpsinfo_t *> (tid);
inline cpuinfo_t *curcpu = xlate <cpuinfo_t *> (cpu);
inline string execargs = __process_args(pid);
inline string cwd = __file_path(-100);

/* proc:::signal-handle keeps these in the arguments that follow its own. */
translator siginfo_t < int S > {
	si_signo = S;
	si_code = arg3;
	si_errno = 0;
	si_pid = arg4;
	si_uid = arg5;
	si_addr = (void *)arg6;
};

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

translator devinfo_t < int F > {
	dev_major = __file_device(F) >> 32;
	dev_minor = __file_device(F);
	dev_instance = 0;
	dev_name = __device_name(F);
	dev_statname = __device_name(F);
	dev_pathname = strjoin("/dev/", __device_name(F));
};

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

/* At a system call's return: its first or its fourth argument. */
inline long __call_argument[int N] = uregs[N ? __R_CALL_3 : __R_CALL_0];
inline int __is_first_thread = pid == tid;
