#!/bin/sh
# Keeps the SGLang server of this node at the trainer's newest checkpoint.
#
#   On the trainer:  weightcast publish /ckpt/latest
#   On each node:    with_sglang.sh TRAINER[:PORT] [FOLDER [URL]]
set -eu
exec weightcast subscribe "$1" "${2:-/dev/shm/weights}" --keep 2 -- \
  python3 -m weightcast.sglang "${3:-http://localhost:30000}"
