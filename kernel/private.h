/* What the files of kernel/ share. */
#pragma once

struct kernel;
struct kernel_library;

/* Gives a library that has just been opened the settings and maps of kernel/programs/scope.h. */
void kernel_share_scope(const struct kernel *kernel, struct kernel_library *library);
