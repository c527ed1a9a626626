/* An interpreter for the classic BPF of seccomp filters. */
#pragma once
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>

/* The program's SECCOMP_RET verdict on a call. The program may be anything: where it does what the
 * kernel would not accept, the verdict is to kill. */
uint32_t filter_program_run(const struct sock_filter *code, size_t count,
                            const struct seccomp_data *call);
