"""Keeps large and small objects, from two functions, and churns in a third."""

kept = []


def keep_large():
    kept.append(bytes(100_000) + b"x")


def keep_small():
    node = None
    for number in range(200_000):
        node = (node, number)
    kept.append(node)


def churn():
    return len(b"y" * 50_000 + bytes(len(kept)))


def main():
    for _ in range(200):
        keep_large()
        churn()
    keep_small()


main()
__import__("os")._exit(0)  # before the interpreter frees it all
