/* io: the transfers of block devices. Its routines are in d/library/io.d. */
#include "analyses/script/kernel_providers/events.h"

#define ARGUMENTS                                                                                  \
	"xlate <bufinfo_t *> ((struct `bio *)arg0);"                                               \
	"xlate <devinfo_t *> ((struct `block_device *)arg1);"                                      \
	"xlate <fileinfo_t *> ((struct `inode *)arg2)"

#define BIO_END ENTRY("bio_endio", "bio")
#define DIRECT_END ENTRY("iomap_dio_complete", "")
#define TRANSFER_NOTES                                                                             \
	BEFORE(BIO_START, "__note_transfer"), AFTER(BIO_END, "__forget_ended", ANY_TASK)

#define SLEEP_NOTES(function)                                                                      \
	BEFORE(ENTRY(function, ""), "__note_sleep"),                                               \
	        AFTER(RETURN(function, ""), "__end_wait[__SLEEPING]")
#define WAIT_NOTES                                                                                 \
	TRANSFER_NOTES, AFTER(BIO_START, "__note_own_transfer"),                                   \
	        AFTER(DIRECT_END, "__end_wait[__AWAITING_DIRECT]"), SLEEP_NOTES("io_schedule"),    \
	        SLEEP_NOTES("io_schedule_timeout")

static const struct kernel_event_row events[] = {
        EVENT("start", ARGUMENTS,
              FIRES(BIO_START, "{ __describe; if (this->__io.size) __fire_transfer[B_BUSY, 0]; }")),
        EVENT("done", ARGUMENTS,
              FIRES(BIO_END, "{ if (__ends_itself) __fire_done[__ending]; }", ANY_TASK),
              FIRES(BIO_END, "{ if (__ends_whole) __fire_done[__whole]; }", ANY_TASK),
              TRANSFER_NOTES),
        EVENT("wait-start", ARGUMENTS,
              FIRES(BIO_START,
                    "{ __describe; if (__starts_direct_wait) __fire_transfer[B_BUSY, 0]; }"),
              FIRES(ENTRY("io_schedule", ""), "__fire_wait[__SLEEPING, B_BUSY]"),
              FIRES(ENTRY("io_schedule_timeout", ""), "__fire_wait[__SLEEPING, B_BUSY]"),
              WAIT_NOTES),
        EVENT("wait-done", ARGUMENTS, FIRES(DIRECT_END, "__fire_wait[__AWAITING_DIRECT, B_DONE]"),
              FIRES(RETURN("io_schedule", ""), "__fire_wait[__SLEEPING, B_DONE]"),
              FIRES(RETURN("io_schedule_timeout", ""), "__fire_wait[__SLEEPING, B_DONE]"),
              WAIT_NOTES),
};

const struct event_provider kernel_io_provider = {EVENT_PROVIDER("io", KERNEL_IO_IDS, events)};
