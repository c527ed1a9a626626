/* Tasks, files and locks, for the kernel engine. A backquote makes a name the kernel's. The
 * functions with two underscores are in d/compiler/kernel/routine.c.
 *
 * An inline's key is worked out at each use, so one that is costly goes into a this-> variable. */

typedef uint32_t dev_t;

/* BTF has no types for these. */
extern unsigned long `jiffies, `max_pfn, `max_low_pfn, `total_forks, `loops_per_jiffy;
extern unsigned long `avenrun[3], `__per_cpu_offset[], `page_offset_base, `vmemmap_base;
extern uint64_t `jiffies_64;
extern int `nr_threads, `max_threads, `pid_max, `panic_timeout, `vm_swappiness;
extern unsigned `nr_cpu_ids, `cpu_khz;
extern long `total_swap_pages, `_totalram_pages, `nr_swap_pages;
extern char `linux_banner[], *`saved_command_line;
extern struct `task_struct `init_task;
extern struct `mm_struct `init_mm;
extern struct `net `init_net;
extern struct `uts_namespace `init_uts_ns;
extern struct `pid *`cad_pid;

/* Published scripts read the load averages as Solaris keeps them, with 16 bits of fraction. */
inline long `hp_avenrun[int I] = `avenrun[I] << 5;

inline struct `task_struct *curthread = __task();

inline int __traces[struct `task_struct *T] = __sees_system() ? 1 : __task_is_traced(T);

/* ---- Processors ---- */

/* From this processor's copy of a variable to another's. */
inline long __cpu_distance[int C] = `__per_cpu_offset[C] - `__per_cpu_offset[cpu];

translator cpuinfo_t < processorid_t C > {
	cpu_id = C;
	cpu_pset = 0;
	cpu_chip = __package[C];
	cpu_lgrp = __either(*(int *)((char *)&`numa_node + __cpu_distance[C]), 0);
};

inline cpuinfo_t *curcpu = xlate <cpuinfo_t *> (cpu);
inline psetid_t pset = 0;
inline chipid_t chip = curcpu->cpu_chip;
inline lgrp_id_t lgrp = curcpu->cpu_lgrp;

/* ---- Processes and threads ---- */

enum {
	SOBJ_NONE, SOBJ_MUTEX, SOBJ_RWLOCK, SOBJ_CV, SOBJ_SEMA, SOBJ_USER, SOBJ_USER_PI, SOBJ_SHUTTLE
};

enum {
	PR_STOPPED = 1, PR_ISTOP = 2, PR_DSTOP = 4, PR_STEP = 8, PR_ASLEEP = 0x10, PR_PCINVAL = 0x20,
	PR_ASLWP = 0x40, PR_AGENT = 0x80, PR_DETACH = 0x100, PR_DAEMON = 0x200, PR_IDLE = 0x400,
	PR_ISSYS = 0x1000, PR_VFORKP = 0x2000, PR_ORPHAN = 0x4000, PR_FORK = 0x100000,
	PR_RLC = 0x200000, PR_KLC = 0x400000, PR_ASYNC = 0x800000, PR_MSACCT = 0x1000000,
	PR_BPTADJ = 0x2000000, PR_PTRACE = 0x4000000, PR_MSFORK = 0x8000000
};

/* The bits of a task's state and flags, which are macros and so not in BTF. A task that goes to
 * sleep may be marked as waking by another processor before it has left its own. */
enum {
	__WAKING = 0x200, __ASLEEP = 0x243, __STOPPED = 0xc, __DEAD = 0x80, __NEW = 0x800,
	__KERNEL_THREAD = 0x200000
};

this unsigned __state;

inline unsigned __state_bits[struct `task_struct *T] = __either(T->__state, T->state);
inline int __cpu_of[struct `task_struct *T] = __either(T->thread_info.cpu, T->cpu);
inline int __is_idle[struct `task_struct *T] = T->pid == 0;
inline int __is_leader[struct `task_struct *T] = T->pid == T->tgid;

inline char __state_of[struct `task_struct *T] = (
	this->__state = __state_bits[T],
	this->__state & __DEAD || T->exit_state ? SZOMB :
	this->__state & __STOPPED ? SSTOP :
	this->__state & __ASLEEP ? SSLEEP :
	this->__state & __NEW ? SIDL :
	T->on_cpu ? SONPROC : SRUN);

inline struct `pt_regs *__registers_of[struct `task_struct *T] =
	(struct `pt_regs *)__task_registers(T);

inline int __waits_for_futex[struct `task_struct *T] =
	T->mm && __state_bits[T] & (1 | __WAKING) &&
	__is_futex_call[__call_of[T, __registers_of[T]]];

translator timestruc_t < int64_t NS > {
	tv_sec = NS / 1000000000;
	tv_nsec = NS % 1000000000;
};

inline int64_t __start_of[struct `task_struct *T] = walltimestamp - (timestamp - T->start_time);

inline long __resident_pages[struct `mm_struct *M, int KIND] =
	__either(M->rss_stat.count[KIND].counter, M->rss_stat[KIND].count);

/* Only the memory of the current process can be read. */
inline int __argument_count[struct `task_struct *T] =
	T->mm && T->mm == curthread->mm ? __peek(T->mm->start_stack) : 0;
inline int __word_size[struct `task_struct *T] = __is_32_bit[T] ? 4 : 8;

this struct `tty_struct *__terminal;

translator psinfo_t < struct `task_struct *T > {
	pr_flag = T->flags & __KERNEL_THREAD ? PR_ISSYS : 0;
	pr_nlwp = T->signal->nr_threads;
	pr_pid = __task_pid(T);
	pr_ppid = __task_pid(T->real_parent);
	pr_pgid = __pid_number(T->signal->pids[`PIDTYPE_PGID]);
	pr_sid = __pid_number(T->signal->pids[`PIDTYPE_SID]);
	pr_uid = T->real_cred->uid.val;
	pr_euid = T->real_cred->euid.val;
	pr_gid = T->real_cred->gid.val;
	pr_egid = T->real_cred->egid.val;
	pr_addr = (uintptr_t)T->group_leader;
	pr_size = T->mm ? T->mm->total_vm * __page_size / 1024 : 0;
	pr_rssize = !T->mm ? 0 : __page_size / 1024 * (__resident_pages[T->mm, `MM_FILEPAGES] +
		__resident_pages[T->mm, `MM_ANONPAGES] + __resident_pages[T->mm, `MM_SHMEMPAGES]);
	pr_ttydev = (this->__terminal = T->signal->tty) ? (this->__terminal->driver->major << 20 |
		this->__terminal->driver->minor_start) + this->__terminal->index : -1;
	pr_start = xlate <timestruc_t> (__start_of[T->group_leader]);
	pr_fname = T->group_leader->comm;
	pr_psargs = __task_args(T);
	pr_wstat = T->exit_code;
	pr_argc = __argument_count[T];
	pr_argv = T->mm ? T->mm->start_stack + __word_size[T] : 0;
	pr_envp = T->mm ? T->mm->start_stack + __word_size[T] * (__argument_count[T] + 2) : 0;
	pr_dmodel = __is_32_bit[T] ? PR_MODEL_ILP32 : PR_MODEL_LP64;
	pr_taskid = 0;
	pr_projid = 0;
	pr_zoneid = 0;
	pr_poolid = 0;
	pr_contract = 0;
};

/* A priority is as in /proc. sched:::change-pri comes after the change, and has the old one in
 * arg3. */
translator lwpsinfo_t < struct `task_struct *T > {
	pr_flag = (__state_bits[T] & __STOPPED ? PR_STOPPED : 0) | (__is_idle[T] ? PR_IDLE : 0) |
		(T->flags & __KERNEL_THREAD ? PR_ISSYS : 0) | (T->ptrace ? PR_PTRACE : 0);
	pr_lwpid = __task_tid(T);
	pr_addr = (uintptr_t)T;
	pr_wchan = __waits_for_futex[T] ? __first_argument[T, __registers_of[T]] : 0;
	pr_stype = __state_of[T] != SSLEEP ? SOBJ_NONE :
		__waits_for_futex[T] ? (__either(T->pi_blocked_on, 0) ? SOBJ_USER_PI : SOBJ_USER) :
		SOBJ_CV;
	pr_state = __state_of[T];
	pr_sname = "?SRZTIO"[__state_of[T]];
	pr_nice = T->static_prio - 120;
	pr_syscall = T->flags & __KERNEL_THREAD ? -1 : __call_number[__registers_of[T]];
	pr_pri = (uintptr_t)T == arg0 && probename == "change-pri" ? arg3 : T->prio - 100;
	pr_start = xlate <timestruc_t> (__start_of[T]);
	pr_time = xlate <timestruc_t> ((int64_t)T->se.sum_exec_runtime);
	pr_clname = T->policy == 1 || T->policy == 2 || T->policy == 6 ? "RT" :
		T->flags & __KERNEL_THREAD ? "SYS" : "TS";
	pr_name = T->comm;
	pr_onpro = __cpu_of[T];
	pr_bindpro = T->nr_cpus_allowed == 1 ? __cpu_of[T] : -1;
	pr_bindpset = -1;
	pr_lgrp = xlate <cpuinfo_t> (__cpu_of[T]).cpu_lgrp;
};

inline psinfo_t *curpsinfo = xlate <psinfo_t *> (curthread);
inline lwpsinfo_t *curlwpsinfo = xlate <lwpsinfo_t *> (curthread);
inline string execargs = __task_args(curthread);

/* ---- Signals ---- */

enum { SI_USER = 0, SI_KERNEL = 0x80, SI_QUEUE = -1, SI_TIMER = -2, SI_MESGQ = -3, SI_ASYNCIO = -4 };
enum { SI_SIGIO = -5, SI_TKILL = -6, SI_LWP = -6 };
enum { ILL_ILLOPC = 1, ILL_ILLOPN, ILL_ILLADR, ILL_ILLTRP, ILL_PRVOPC, ILL_PRVREG, ILL_COPROC, ILL_BADSTK };
enum { FPE_INTDIV = 1, FPE_INTOVF, FPE_FLTDIV, FPE_FLTOVF, FPE_FLTUND, FPE_FLTRES, FPE_FLTINV, FPE_FLTSUB };
enum { SEGV_MAPERR = 1, SEGV_ACCERR };
enum { BUS_ADRALN = 1, BUS_ADRERR, BUS_OBJERR };
enum { TRAP_BRKPT = 1, TRAP_TRACE };
enum { POLL_IN = 1, POLL_OUT, POLL_MSG, POLL_ERR, POLL_PRI, POLL_HUP };
enum { FLTILL = 1, FLTPRIV, FLTBPT, FLTTRACE, FLTACCESS, FLTBOUNDS, FLTIOVF, FLTIZDIV, FLTFPE };

/* In place of an address, the kernel has 0 or 1 for a signal with no details. */
inline int __has_details[struct `kernel_siginfo *I] = (uintptr_t)I > 1;

inline int __is_fault[struct `kernel_siginfo *I] = __has_details[I] && I->si_code > 0 &&
	1L << I->si_signo & (1 << SIGSEGV | 1 << SIGBUS | 1 << SIGILL | 1 << SIGFPE | 1 << SIGTRAP);
inline int __has_sender[struct `kernel_siginfo *I] =
	__has_details[I] && (I->si_code <= 0 && I->si_code != SI_TIMER || I->si_signo == SIGCHLD);

translator siginfo_t < struct `kernel_siginfo *I > {
	si_signo = __has_details[I] ? I->si_signo : arg0;
	si_code = __has_details[I] ? I->si_code : SI_KERNEL;
	si_errno = __has_details[I] ? I->si_errno : 0;
	si_pid = __has_sender[I] ? I->_sifields._kill._pid : 0;
	si_uid = __has_sender[I] ? I->_sifields._kill._uid : 0;
	si_addr = __is_fault[I] ? I->_sifields._sigfault._addr : NULL;
	si_status = __has_details[I] && I->si_signo == SIGCHLD ? I->_sifields._sigchld._status : 0;
};

/* ---- Files ---- */

this struct `file *__file;
this struct `fdtable *__table;
this unsigned __fd;
this string __path, __system;

inline struct `mount *__mount_of[struct `vfsmount *M] =
	(struct `mount *)((char *)M - offsetof(struct `mount, mnt));

struct __place { struct `mount *mount; struct `dentry *dentry; };
this struct __place __place;

inline string __path_at[struct `mount *M, struct `dentry *D] =
	(this->__place.mount = M, this->__place.dentry = D, __path_name(this->__place));
inline string __d_path[struct `path *P] = __path_at[__mount_of[P->mnt], P->dentry];
inline string __mount_point[struct `mount *M] = M ? __path_at[M, M->mnt.mnt_root] : "<none>";

/* What lies in no folder is named as /proc names it. */
inline int __is_nameless[struct `dentry *D] = D->d_parent == D && D->d_op && D->d_op->d_dname;
inline string __name_of[struct `file *F] =
	!F ? "<none>" :
	!__is_nameless[F->f_path.dentry] ? __d_path[&F->f_path] :
	(this->__system = F->f_inode->i_sb->s_type->name) == "pipefs" || this->__system == "sockfs" ?
		strjoin(this->__system == "pipefs" ? "pipe:[" : "socket:[",
			strjoin(lltostr(F->f_inode->i_ino), "]")) :
	strjoin(this->__system == "anon_inodefs" ? "anon_inode:" : "/",
		stringof(F->f_path.dentry->d_name.name));

translator fileinfo_t < struct `file *F > {
	fi_name = (this->__file = F, basename(__name_of[this->__file]));
	fi_dirname = (this->__file = F, this->__path = __name_of[this->__file], __folder[this->__path]);
	fi_pathname = (this->__file = F, __name_of[this->__file]);
	fi_offset = (this->__file = F) ? this->__file->f_pos : 0;
	fi_fs = (this->__file = F) ? stringof(this->__file->f_inode->i_sb->s_type->name) : "<none>";
	fi_mount = (this->__file = F) && !__is_nameless[this->__file->f_path.dentry] ?
		__mount_point[__mount_of[this->__file->f_path.mnt]] : "<none>";
	fi_oflags = (this->__file = F) ? this->__file->f_flags : 0;
};

inline struct `file *__file_of[int FD] = (
	this->__fd = FD,
	curthread->files && (this->__table = curthread->files->fdt) &&
	this->__fd < this->__table->max_fds ? this->__table->fd[this->__fd] : NULL);

inline fileinfo_t fds[int fd] = xlate <fileinfo_t> (__file_of[fd]);
inline string cwd = curthread->fs ? __d_path[&curthread->fs->pwd] : "<none>";
inline string root = curthread->fs ? __d_path[&curthread->fs->root] : "<none>";

/* ---- Locks. The low bits of an owner and of a count are flags. ---- */

enum { RW_WRITER, RW_READER };

inline struct `task_struct *__mutex_owner[struct `mutex *M] =
	(struct `task_struct *)(M->owner.counter & ~7L);
inline int __mutex_owned[struct `mutex *M] = __mutex_owner[M] == curthread;
inline int __mutex_type_adaptive[struct `mutex *M] = 1;
inline int __mutex_type_spin[struct `mutex *M] = 0;
inline int __rw_iswriter[struct `rw_semaphore *S] = S->count.counter & 1;
inline int __rw_readers[struct `rw_semaphore *S] = S->count.counter >> 8;
inline int __rw_read_held[struct `rw_semaphore *S] = !__rw_iswriter[S] && __rw_readers[S] > 0;
inline int __rw_write_held[struct `rw_semaphore *S] =
	__rw_iswriter[S] && (S->owner.counter & ~7L) == (long)curthread;
