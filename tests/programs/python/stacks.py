"""Does what its first argument names, in known Python stacks."""

import asyncio
import ctypes
import os
import sys
import threading
import time
import zlib


class Cache:
    def get(self):
        os.getppid()  # get


def rows():
    yield Cache().get()  # rows


async def query():
    await asyncio.sleep(0)
    return sorted([1], key=lambda _: list(rows()))  # query


async def handle():
    await query()  # handle


def zählen():
    считать()


def считать():
    𠮷数()


def 𠮷数():
    os.getppid()


def descend(depth):
    return descend(depth - 1) if depth else os.getppid()


def calls():
    for _ in range(3):
        asyncio.run(handle())
    thread = threading.Thread(target=zählen)
    thread.start()
    thread.join()
    for number in range(20):  # each is freed, and the next is likely to get its addresses
        scope = {"os": os}
        exec(f"def made_{number:02}():\n os.getppid()", scope)
        scope.popitem()[1]()
    descend(400)


def compute(seconds, work):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        work()  # compute


def count():
    for _ in range(20000):
        pass


def squeeze(data=os.urandom(50000)):
    zlib.compress(data)  # squeeze


def three_parts(unit):
    compute(3 * unit, count)


def one_part(unit):
    compute(unit, squeeze)


def shares():
    for _ in range(5):
        three_parts(float(sys.argv[2]) / 5)
        one_part(float(sys.argv[2]) / 5)


def wait_left(lock):
    with lock:  # left
        pass


def wait_right(lock):
    with lock:  # right
        pass


def is_asleep(thread):
    """Whether it is in a futex call with no timeout, which a wait for the GIL has."""
    with open(f"/proc/self/task/{thread.native_id}/syscall") as file:
        words = file.read().split()
    return words[0] == "202" and words[4] == "0x0"


def hold(lock, waiters, meanwhile):
    with lock:  # hold
        threads = [threading.Thread(target=waiter, args=[lock]) for waiter in waiters]
        for thread in threads:
            thread.start()
            while not is_asleep(thread):
                time.sleep(0.001)
        meanwhile()
    for thread in threads:
        thread.join()


def contend():
    lock = threading.Lock()
    for waiter in [wait_left, wait_right, wait_right] * 2:
        hold(lock, [waiter], lambda: None)


def handshake():
    print("ready", flush=True)
    for _ in sys.stdin:
        compute(0.3, count)
        print("done", flush=True)


def wait():
    hold(threading.Lock(), [wait_left, wait_right], handshake)


def hog(finished):
    while not finished:
        pass


def chat():
    finished = []
    thread = threading.Thread(target=hog, args=[finished])
    thread.start()
    for _ in range(30):
        time.sleep(0.002)
    finished.append(True)
    thread.join()


def damage():
    """Has the link to this frame's caller lead in a circle, and then nowhere. For 3.11."""
    frame = ctypes.c_uint64.from_address(id(sys._getframe()) + 24).value
    link = ctypes.c_uint64.from_address(frame + 48)
    right = link.value
    for wrong in frame, 8, id(sys):
        link.value = wrong
        os.getppid()
    link.value = right


globals()[sys.argv[1]]()
