/* A moved call pushes its own return address, which a shadow stack takes for an attack. So a
 * process that asks the kernel for one is let go first. */
#pragma once
struct choice;

void shadow_stack_watch(struct choice *choice);
