/* What the kernel's library must know of x86-64. */

inline int __is_32_bit[struct `task_struct *T] = T->thread_info.flags >> 29 & 1; /* TIF_ADDR32 */
inline int __in_32_bit_call[struct `task_struct *T] = T->thread_info.status & 2; /* TS_COMPAT */

this struct `cpuinfo_x86 *__processor;

inline int __package[int C] = (
	this->__processor = (struct `cpuinfo_x86 *)((char *)&`cpu_info + __cpu_distance[C]),
	__either(this->__processor->topo.pkg_id, this->__processor->phys_proc_id));

/* The last argument of the tracepoint page_fault_user. */
inline int __is_protection_fault[void *CODE] = (long)CODE & `X86_PF_PROT;

/* ---- System calls. A call is known by its number, plus 512 if it is a 32-bit one. ---- */

this uint64_t __number;

inline long __call_number[struct `pt_regs *R] = (int)R->orig_ax;

inline long __call_of[struct `task_struct *T, struct `pt_regs *R] = (
	this->__number = __call_number[R],
	this->__number >= 512 ? -1 : this->__number + (__in_32_bit_call[T] ? 512 : 0));

inline long __first_argument[struct `task_struct *T, struct `pt_regs *R] =
	__in_32_bit_call[T] ? (uint32_t)R->bx : R->di;

inline void __fire_entry[struct `pt_regs *R, uint32_t N] = {
	if (N < 512) {
		if (__in_32_bit_call[curthread])
			__fire_call(512 + N, 0, (uint32_t)R->bx, (uint32_t)R->cx, (uint32_t)R->dx,
				(uint32_t)R->si, (uint32_t)R->di, (uint32_t)R->bp);
		else
			__fire_call(N, 0, R->di, R->si, R->dx, R->r10, R->r8, R->r9);
	}
};

this long __call;

inline int __is_exec_call[long N] = (this->__call = N,
	this->__call == 59 || this->__call == 322 ||
	this->__call == 512 + 11 || this->__call == 512 + 358);

inline int __is_sigwait_call[long N] = (this->__call = N,
	this->__call == 128 || this->__call == 512 + 177 || this->__call == 512 + 421);

inline int __is_futex_call[long N] = (this->__call = N,
	this->__call == 202 || this->__call == 512 + 240 || this->__call == 512 + 422 ||
	this->__call % 512 == 449 || this->__call % 512 == 455);

/* read, pread64, readv, preadv and preadv2. Each call that writes has the next number. */
inline int __is_read_call[long N] = (this->__call = N,
	this->__call == 0 || this->__call == 17 || this->__call == 19 || this->__call == 295 ||
	this->__call == 327 || this->__call == 512 + 3 || this->__call == 512 + 180 ||
	this->__call == 512 + 145 || this->__call == 512 + 333 || this->__call == 512 + 378);

inline int __is_write_call[long N] = __is_read_call[N - 1];
