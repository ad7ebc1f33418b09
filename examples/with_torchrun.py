"""Gives every node the model that rank 0 has, and builds a cache once on each node.

torchrun --nnodes 16 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint gpu01 \\
    with_torchrun.py /shared/model /nvme/model
"""

import os
import sys
from pathlib import Path

import weightcast

source, model = map(Path, sys.argv[1:])
weightcast.broadcast(source, model)

cache = model.with_name("file-list.txt")
with weightcast.first_rank_per_node():
    if not cache.exists():
        cache.write_text("\n".join(str(path) for path in model.rglob("*") if path.is_file()))
    files = cache.read_text().splitlines()

print(f"rank {os.environ['RANK']} sees {len(files)} files")
