/* The providers of a script that runs in the kernel. */
#include "analyses/script/kernel_providers/events.h"

const struct provider *const kernel_providers[] = {
        &dtrace_provider,
        &profile_provider,
        &kernel_syscall_provider,
        &kernel_proc_provider.provider,
        &sched_provider.provider,
        &kernel_io_provider.provider,
        &lockstat_provider.provider,
        &vminfo_provider.provider,
        &sysinfo_provider.provider,
        &tcp_provider.provider,
        &udp_provider.provider,
        &ip_provider.provider,
        &sdt_provider,
        &rawtp_provider,
        &fbt_provider,
        &usdt_provider,
        &pid_provider,
        &plockstat_provider,
        NULL,
};
