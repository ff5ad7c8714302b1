"""Two network namespaces with a link between them, which may delay every packet. It needs root and iproute2."""

import fcntl
import os
import select
import struct
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Process

# Each end of the link has this name in its own namespace.
DEVICE = "h5jet0"
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
MTU = 65000


def ip(*words: str | int) -> None:
    subprocess.run(["ip", *map(str, words)], check=True)


def relay(ends: list[int], delay: float) -> None:
    """Passes each packet to the other end, `delay` seconds after it came. Not every kernel has netem to do that."""
    # The ranks spin on every core.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    queue: deque[tuple[float, int, bytes]] = deque()
    while True:
        timeout = max(0, queue[0][0] - time.monotonic()) if queue else None
        for end in select.select(ends, [], [], timeout)[0]:
            queue.append((time.monotonic() + delay, ends[1 - ends.index(end)], os.read(end, MTU + 100)))
        while queue and queue[0][0] <= time.monotonic():
            os.write(*queue.popleft()[1:])


def tunnel_end(namespace: str) -> int:
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), IFF_TUN | IFF_NO_PI))
    ip("link", "set", DEVICE, "netns", namespace)
    return end


def bytes_sent(namespace: str) -> int:
    counter = f"/sys/class/net/{DEVICE}/statistics/tx_bytes"
    return int(subprocess.check_output(["ip", "netns", "exec", namespace, "cat", counter]))


@contextmanager
def linked(delay: float) -> Iterator[str]:
    """Gives a name, which 0 or 1 completes to that of a namespace. `delay` is in seconds, each way."""
    name, ends, delayer = f"h5jet-{os.getpid()}-", [], None
    try:
        for side in range(2):
            ip("netns", "add", f"{name}{side}")
        if delay:
            ends = [tunnel_end(f"{name}{side}") for side in range(2)]
        else:
            ip("link", "add", DEVICE, "netns", f"{name}0", "type", "veth", "peer", DEVICE, "netns", f"{name}1")
        for side in range(2):
            ip("-n", f"{name}{side}", "address", "add", f"10.77.0.{side + 1}/24", "dev", DEVICE)
            ip("-n", f"{name}{side}", "link", "set", DEVICE, "mtu", MTU, "up")
            ip("-n", f"{name}{side}", "link", "set", "lo", "up")
        if delay:
            (delayer := Process(target=relay, args=(ends, delay), daemon=True)).start()
        # The kernel takes up to a second to call a link running, and MPI uses no other.
        time.sleep(1.5)
        yield name
    finally:
        if delayer:
            delayer.kill()
        for end in ends:
            os.close(end)
        for side in range(2):
            subprocess.run(["ip", "netns", "delete", f"{name}{side}"], check=False)
