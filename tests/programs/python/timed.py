"""Does what each line of its input names, with known numbers of calls."""

import asyncio
import ctypes
import os
import sys
import threading
import time


def tiny(number):
    return number + 1


def get():
    pass


class Cache:
    """A class, whatever this says:
class Wrong:
    """

    def __init__(self):
        self.hits = 0

    @staticmethod
    def get():
        def inner():
            pass
        inner()

    def __getitem__(self, key):
        return key

    @property
    def size(self):
        return self.hits


def fail():
    raise ValueError


def handle():  # handle
    for number in range(1000):
        tiny(number)
    Cache.get()
    get()
    try:
        fail()
    except ValueError:
        pass


def calls():
    threads = [threading.Thread(target=handle) for _ in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(7):
        handle()
    for thread in threads:
        thread.join()


def special():
    for number in range(1000):
        cache = Cache()
        assert cache[number] == number and cache.size == 0


def rows():
    yield from range(50)


def relay():
    yield from rows()


async def serve():
    for _ in range(3):
        await asyncio.sleep(0.01)


async def serve_all():
    await asyncio.gather(*(serve() for _ in range(20)))


def resumables():
    for _ in range(100):
        assert sum(1 for _ in relay()) == 50
    asyncio.run(serve_all())


def made():
    for number in range(20):  # each is freed, and the next is likely to get its addresses
        scope = {}
        exec(compile(f"def made_{number:02}(): pass", "made.py", "exec"), scope)
        scope.popitem()[1]()


def nap():  # nap
    time.sleep(0.03)


def slow():
    nap()  # slow


def descend(depth):
    return descend(depth - 1) + 1 if depth else 0


def deep():
    """Before 3.11, each call takes room on the C stack whatever sonde does."""
    depth = 200_000 if sys.version_info >= (3, 11) else 500
    sys.setrecursionlimit(depth + 100)
    threading.stack_size(512 << 10)
    thread = threading.Thread(target=descend, args=[depth])
    thread.start()
    assert descend(depth) == depth
    thread.join()
    handle()


def forked():
    child = os.fork()
    handle()
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def eval_frame():
    """Prints whether the interpreter's word of that name leads to its own loop."""
    library = ctypes.PyDLL(None)
    library.PyInterpreterState_Get.restype = ctypes.c_void_p
    loop = ctypes.cast(library._PyEval_EvalFrameDefault, ctypes.c_void_p).value
    words = (ctypes.c_uint64 * 1100).from_address(library.PyInterpreterState_Get())
    print("set" if sys.version_info >= (3, 11) and loop in words[:] else "unset")


def wait():
    print("done", flush=True)
    sys.stdin.readline()


def busy():
    print("done", flush=True)
    while True:
        handle()
        time.sleep(0.01)


for name in sys.argv[1:]:
    globals()[name]()
print("ready", flush=True)
for line in sys.stdin:
    globals()[line.strip()]()
    print("done", flush=True)
