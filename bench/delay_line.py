"""delay_line.py DEVICE DEVICE SECONDS LOSS: joins two new tap devices by a long cable.

It stands in for netem, which not every kernel has. It prints a line once the devices exist.
"""

from __future__ import annotations

import collections
import contextlib
import fcntl
import os
import random
import select
import struct
import sys
import time

_TUNSETIFF = 0x400454CA
_TAP_WITHOUT_HEADER = 0x1002


def _open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITHOUT_HEADER))
    return tap


def main() -> None:
    one, other = map(_open_tap, sys.argv[1:3])
    delay, loss = map(float, sys.argv[3:5])
    print(flush=True)
    on_the_way: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        wait = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        for tap in select.select([one, other], [], [], wait)[0]:
            frame = os.read(tap, 1 << 16)
            if random.random() >= loss:
                on_the_way.append((time.monotonic() + delay, other if tap == one else one, frame))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # the device is not up yet
                os.write(*on_the_way.popleft()[1:])


if __name__ == "__main__":
    main()
