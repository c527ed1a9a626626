/* What the routines of syscall, proc, sched, lockstat and vminfo need. The tables that use these
 * are in analyses/script/kernel_providers/. */

/* ---- syscall, at sys_exit ---- */

inline long __ending_call = __call_of[curthread, __site(0)];
inline long __call_argument[int N] =
	N ? uregs[__R_CALL_3] : __first_argument[curthread, __registers_of[curthread]];
inline int __is_first_thread = __is_leader[curthread];
inline long __returned = (long)__site(1);
inline int __has_failed = (uint64_t)__returned >= (uint64_t)-4095;

/* The program never sees the codes from 512 to 516, with which the kernel starts a call again. */
inline int __error = !__has_failed ? 0 : -__returned >= 512 && -__returned <= 516 ? EINTR : -__returned;

inline void __fire_return = {
	__fire_call(__ending_call, __error, __has_failed ? -1 : __returned,
		__has_failed ? -1 : __returned);
};

/* ---- proc ---- */

this int __status;

/* The flag is SIGNAL_GROUP_EXIT. */
inline void __fire_exit = {
	this->__status = curthread->signal->flags & 4 ? curthread->signal->group_exit_code :
		curthread->exit_code;
	if (this->__status & 0x7f)
		__fire(this->__status & 0x80 ? CLD_DUMPED : CLD_KILLED, this->__status & 0x7f);
	else
		__fire(CLD_EXITED, this->__status >> 8 & 0xff);
};

inline int __fault_code[struct `kernel_siginfo *I] =
	I->si_signo == SIGILL ? (I->si_code == ILL_PRVOPC ? FLTPRIV : FLTILL) :
	I->si_signo == SIGTRAP ? (I->si_code == TRAP_TRACE ? FLTTRACE : FLTBPT) :
	I->si_signo == SIGFPE ?
		(I->si_code == FPE_INTDIV ? FLTIZDIV : I->si_code == FPE_INTOVF ? FLTIOVF : FLTFPE) :
	I->si_signo == SIGSEGV && I->si_code == SEGV_MAPERR ? FLTBOUNDS : FLTACCESS;

/* ---- sched ----
 * DTrace's run queue holds the threads that wait for a processor. Linux's also holds the one that
 * runs, so this keeps a queue of its own: each waiting thread's processor, plus one. */

int __queues[struct `task_struct *];

/* At sched_switch. A thread that is preempted on its way to sleep stays runnable. */
inline int __is_preempted = !__is_idle[curthread] && ((char)__site(0) || !__state_bits[curthread]);
inline int __falls_asleep = !(char)__site(0) && __state_bits[curthread] & __ASLEEP;

/* One that is woken before it has left its processor, or the queue, does not join it. */
inline int __joins_queue[struct `task_struct *T] = __traces[T] && !T->on_cpu && !__queues[T];

inline long __switches = curthread->nvcsw + curthread->nivcsw + 1;

self long __switches_at_yield;
this struct `task_struct *__running;

/* ---- lockstat ---- */

/* The flags of contention_begin. */
enum { __SPINS = 1, __READS = 2, __WRITES = 4, __MUTEX = 32 };

/* A mutex's waiter may change between spinning and sleeping, and begins again each time. */
struct __contention { uint64_t since, spun_ns, blocked_ns; unsigned flags; int held, readers; };

struct __contention __contentions[struct `task_struct *, void *];
this struct __contention __wait;

/* Brings the wait for the site's lock up to now. */
inline void __read_wait = {
	this->__wait = __contentions[curthread, __site(0)];
	if (this->__wait.flags & __SPINS)
		this->__wait.spun_ns = this->__wait.spun_ns + (timestamp - this->__wait.since);
	else if (this->__wait.flags)
		this->__wait.blocked_ns = this->__wait.blocked_ns + (timestamp - this->__wait.since);
};

inline void __note_contention = {
	__read_wait;
	if (!(this->__wait.flags & (long)__site(1) & __MUTEX))
		this->__wait.spun_ns = this->__wait.blocked_ns = 0;
	this->__wait.since = timestamp;
	this->__wait.flags = (unsigned)__site(1);
	if (this->__wait.flags == __READS || this->__wait.flags == __WRITES) {
		this->__wait.held = __rw_iswriter[__site(0)];
		this->__wait.readers = __rw_readers[__site(0)];
	}
	__contentions[curthread, __site(0)] = this->__wait;
};

inline int __wait_role = this->__wait.flags & __WRITES ? RW_WRITER : RW_READER;

/* ---- vminfo, at the return of handle_mm_fault. These count as /proc/vmstat does. ---- */

inline int __fault_is_done =
	!(__site_result() & (`VM_FAULT_RETRY | `VM_FAULT_OOM | `VM_FAULT_SIGBUS | `VM_FAULT_SIGSEGV));
inline int __fault_is_major = __site_result() & `VM_FAULT_MAJOR || (long)__site(2) & `FAULT_FLAG_TRIED;
inline int __fault_is_anonymous = !((struct `vm_area_struct *)__site(0))->vm_ops;

/* Set during a fault on a page that has its contents already. */
self int __has_contents;

/* The flag is PF_MEMALLOC. */
inline int __is_reclaiming = curthread->flags & 0x800;

inline long __pages_of[struct `folio *F] = *(uint64_t *)F >> `PG_head & 1 ?
	1L << __either(F->_folio_order, F->_flags_1 & 0xff) : 1;
