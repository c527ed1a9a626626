/* D mode: sonde with the flags of dtrace(1). */
#pragma once

/* Returns the exit status. */
int dtrace_main(int argc, char **argv);
