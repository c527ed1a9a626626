/* A traced thread's file descriptors. */
#pragma once
#include <sys/types.h>

/* One of ours for the same open file, which the caller closes; or a negated errno. */
int descriptor_copy(pid_t tid, int fd);
