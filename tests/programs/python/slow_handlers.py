"""Each line of input makes a function and a coroutine slow."""

import asyncio
import socket
import sys
import threading
import time

SLOW_S = 0.06


def serve(listener):
    connection, _ = listener.accept()
    while connection.recv(1):
        time.sleep(SLOW_S)
        connection.send(b"x\n")


def load_user(client, replies):
    client.send(b"?")
    return replies.readline()


def handle(client, replies):
    return load_user(client, replies)


async def wander():
    await asyncio.sleep(SLOW_S)


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve, args=[listener], daemon=True).start()
    client = socket.create_connection(listener.getsockname(), timeout=60)
    replies = client.makefile("rb")
    print("on 127.0.0.1:%d\nready" % listener.getsockname()[1], flush=True)
    for _ in sys.stdin:
        for _ in range(5):
            handle(client, replies)
        asyncio.run(wander())
        print("done", flush=True)


main()
