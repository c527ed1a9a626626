/* Stops at system calls: for the analyses that want them, and while a concern must see some. */
#pragma once
#include "engine/state/tracee.h"

bool syscall_stop_is_needed(const struct tracee *tracee);
void syscall_stop_handle(struct tracee *tracee);
