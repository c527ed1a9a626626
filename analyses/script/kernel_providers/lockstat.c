/* lockstat: the kernel's own locks. Its routines use d/library/events.d. */
#include "analyses/script/kernel_providers/events.h"

#define MUTEX "(struct `mutex *)arg0"
#define RWSEM "(struct `rw_semaphore *)arg0"
#define TIME ";(uint64_t)arg1"

#define WAIT_END TRACEPOINT("contention_end", "-")
#define WAITED(condition, arguments)                                                               \
	BEFORE(TRACEPOINT("contention_begin", "- -"), "__note_contention"),                        \
	        FIRES(WAIT_END,                                                                    \
	              "{ __read_wait; if (" condition ") __fire(__site(0), " arguments "); }"),    \
	        AFTER(WAIT_END, "__contentions[curthread, __site(0)] = 0")

#define SUCCEEDED "!(int)__site_result()"
#define GOT_IT "(int)__site_result()"
#define MUTEX_RETURN(function, condition, arguments)                                               \
	FIRES(RETURN(function, "mutex"), "{ if (" condition ") __fire(__site(0)" arguments "); }")
#define RWSEM_RETURN(function, condition, role)                                                    \
	FIRES(RETURN(function, "rw_semaphore"),                                                    \
	      "{ if (" condition ") __fire(__site(0), " role "); }")

static const struct kernel_event_row events[] = {
        EVENT("adaptive-acquire", MUTEX, MUTEX_RETURN("mutex_lock", "1", ""),
              MUTEX_RETURN("mutex_lock_interruptible", SUCCEEDED, ""),
              MUTEX_RETURN("mutex_lock_killable", SUCCEEDED, ""),
              MUTEX_RETURN("mutex_trylock", GOT_IT, "")),
        EVENT("adaptive-acquire-error", MUTEX ";(int)arg1",
              MUTEX_RETURN("mutex_lock_interruptible", "!" SUCCEEDED, ", (int)__site_result()"),
              MUTEX_RETURN("mutex_lock_killable", "!" SUCCEEDED, ", (int)__site_result()")),
        EVENT("adaptive-release", MUTEX,
              FIRES(ENTRY("mutex_unlock", "mutex"), "__fire(__site(0))")),
        EVENT("adaptive-spin", MUTEX TIME,
              WAITED("this->__wait.flags & __MUTEX && this->__wait.spun_ns",
                     "this->__wait.spun_ns")),
        EVENT("adaptive-block", MUTEX TIME,
              WAITED("this->__wait.flags & __MUTEX && this->__wait.blocked_ns",
                     "this->__wait.blocked_ns")),
        EVENT("spin-spin", "(struct `spinlock *)arg0" TIME,
              WAITED("this->__wait.flags == __SPINS", "this->__wait.spun_ns")),
        EVENT("rw-acquire", RWSEM ";(int)arg1", RWSEM_RETURN("down_read", "1", "RW_READER"),
              RWSEM_RETURN("down_read_interruptible", SUCCEEDED, "RW_READER"),
              RWSEM_RETURN("down_read_killable", SUCCEEDED, "RW_READER"),
              RWSEM_RETURN("down_read_trylock", GOT_IT, "RW_READER"),
              RWSEM_RETURN("down_write", "1", "RW_WRITER"),
              RWSEM_RETURN("down_write_killable", SUCCEEDED, "RW_WRITER"),
              RWSEM_RETURN("down_write_trylock", GOT_IT, "RW_WRITER")),
        EVENT("rw-release", RWSEM ";(int)arg1",
              FIRES(ENTRY("up_read", "rw_semaphore"), "__fire(__site(0), RW_READER)"),
              FIRES(ENTRY("up_write", "rw_semaphore"), "__fire(__site(0), RW_WRITER)")),
        EVENT("rw-downgrade", RWSEM,
              FIRES(ENTRY("downgrade_write", "rw_semaphore"), "__fire(__site(0))")),
        EVENT("rw-block", RWSEM TIME ";(int)arg2;(int)arg3;(int)arg4",
              WAITED("this->__wait.flags == __READS || this->__wait.flags == __WRITES",
                     "this->__wait.blocked_ns, __wait_role, this->__wait.held, "
                     "this->__wait.readers")),
        EVENT("rw-spin", "(struct `qrwlock *)arg0" TIME ";(int)arg2",
              WAITED("this->__wait.flags & __SPINS && this->__wait.flags & (__READS | __WRITES)",
                     "this->__wait.spun_ns, __wait_role")),
};

const struct event_provider lockstat_provider = {
        EVENT_PROVIDER("lockstat", LOCKSTAT_IDS, events),
        .absent = "spin-acquire spin-release thread-spin rw-upgrade",
        .remedy = "a spinlock can be probed safely only when it is contended, with "
                  "lockstat:::spin-spin, and an rwsem is never upgraded"};
