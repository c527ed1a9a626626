/* SystemTap has a `dtrace` too, with which builds turn a provider's definition into a header or an
 * object. sonde's link may come before it on the PATH, and must not break those builds. */
#pragma once

/* Becomes that program if the command line is a build's, and it is installed. Otherwise returns. */
void other_dtrace_run_for_build(char **argv);
