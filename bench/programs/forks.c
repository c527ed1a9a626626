/* On each line of input, prints the median of the nanoseconds that it takes to fork a child that
 * does nothing, and to wait for it. */
#include "check.h"
#include "median.h"

enum {
	FORKS = 201
};

int main(void)
{
	announce_ready();
	for (; await_line(); announce_done()) {
		double took_ns[FORKS];

		for (int i = 0; i < FORKS; i++) {
			long start_ns = now_ns();
			pid_t child = fork();

			if (!child)
				_exit(0);
			reap(child);
			took_ns[i] = (double)(now_ns() - start_ns);
		}
		printf("%.0f\n", median(took_ns, FORKS));
	}
}
