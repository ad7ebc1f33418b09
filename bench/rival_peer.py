"""One host's part in a BitTorrent swarm or a Gloo broadcast of /mnt/model/weights.bin.

    rival_peer.py torrent|gloo RANK SIZE TORRENT_FILE ADDRESS...

It says "ready", waits for a line of input, and says "done" once it has the file. So starting Python
and hashing the torrent are not timed. It serves until its input ends.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

FILE = Path("/mnt/model/weights.bin")
_PORT = 6881


def _torrent(rank: int, description: Path, addresses: list[str]) -> Callable[[], None]:
    import libtorrent

    alone = dict.fromkeys(("enable_dht", "enable_lsd", "enable_upnp", "enable_natpmp"), False)
    tcp_only = dict.fromkeys(("enable_incoming_utp", "enable_outgoing_utp"), False)
    session = libtorrent.session(
        {"listen_interfaces": f"{addresses[rank]}:{_PORT}", **alone, **tcp_only}
    )
    if rank == 0:
        files = libtorrent.file_storage()
        libtorrent.add_files(files, str(FILE))
        torrent = libtorrent.create_torrent(files)
        libtorrent.set_piece_hashes(torrent, str(FILE.parent))
        draft = description.with_suffix(".draft")
        draft.write_bytes(libtorrent.bencode(torrent.generate()))
        draft.rename(description)
    while not description.exists():
        time.sleep(0.01)
    about = libtorrent.torrent_info(str(description))
    handle = session.add_torrent({"ti": about, "save_path": str(FILE.parent), "flags": 0})
    while handle.status().state not in (
        libtorrent.torrent_status.downloading,
        libtorrent.torrent_status.seeding,
    ):
        time.sleep(0.01)

    def run() -> None:
        for address in addresses[:rank]:
            handle.connect_peer((address, _PORT))
        while not handle.status().is_seeding and session.is_listening():
            time.sleep(0.02)

    return run


def _gloo(rank: int, size: int, addresses: list[str]) -> Callable[[], None]:
    import torch
    import torch.distributed

    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    place = f"tcp://{addresses[0]}:{_PORT}"
    torch.distributed.init_process_group("gloo", place, rank=rank, world_size=len(addresses))

    def run() -> None:
        content = bytearray(FILE.read_bytes() if rank == 0 else size)
        torch.distributed.broadcast(torch.frombuffer(content, dtype=torch.uint8), 0)
        if rank != 0:
            FILE.write_bytes(content)

    return run


def main() -> None:
    kind, rank, size, description, *addresses = sys.argv[1:]
    if kind == "torrent":
        run = _torrent(int(rank), Path(description), addresses)
    else:
        run = _gloo(int(rank), int(size), addresses)
    print("ready", flush=True)
    sys.stdin.readline()
    run()
    print("done", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
