"""Greenlets whose calls are all in flight at once, at the same places on the C stack. Those of
`long` outlast a call of `rest`, and those of `brief` do not."""

import sys
import time

ROUNDS = 10


def pause(hub):
    hub.switch()


def brief(hub):
    pause(hub)


def long(hub):
    hub.switch()


def untimed(hub):
    pause(hub)


def rest():
    time.sleep(0.01)


def serve():
    import greenlet  # Only now, so that the first call has begun without it.

    hub = greenlet.getcurrent()
    for _ in range(ROUNDS):
        tasks = [greenlet.greenlet(run) for run in (long, brief, untimed, brief, long, untimed)]
        for task in tasks:
            task.switch(hub)
        for index in 1, 2, 3:
            tasks[index].switch()
        rest()
        for index in 0, 5, 4:
            tasks[index].switch()


print("ready", flush=True)
for line in sys.stdin:
    serve()
    print("done", flush=True)
