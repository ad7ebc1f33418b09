#!/bin/bash
#SBATCH --job-name=weightcast-bench
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --exclusive
#
# The size sweep, with a rank for each GPU.
#   [IMAGE=weightcast.sqsh] [SLURM_HOSTFILE=hosts] sbatch [--gpus-per-node=8] bench.sbatch DIR [FLAG...]
#
# IMAGE is a container for Pyxis that has weightcast in it. SLURM_HOSTFILE names the host of each
# rank, one a line, to measure a chosen order. NCCL_* and FI_* variables reach every rank.
set -euo pipefail
folder=${1:?give a folder on the disk to measure}
shift

options=(--export=ALL)
mounts=$folder:$folder
if [ -n "${SLURM_HOSTFILE:-}" ]; then
  options+=(--distribution=arbitrary --ntasks="$(grep -c . "$SLURM_HOSTFILE")")
  # Each rank reads it to find rank 0.
  SLURM_HOSTFILE=$(realpath "$SLURM_HOSTFILE")
  mounts+=,$SLURM_HOSTFILE:$SLURM_HOSTFILE:ro
fi
if [ -n "${IMAGE:-}" ]; then
  # The container has a home of its own, and its image's variables win unless they are named.
  export WEIGHTCAST_TOKEN=${WEIGHTCAST_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}
  settings=$(compgen -e | grep -E '^(NCCL|FI|WEIGHTCAST)_' | paste -s -d ,)
  options+=(--container-image="$IMAGE" --container-mounts="$mounts" --container-env="$settings")
fi

srun "${options[@]}" weightcast bench "$folder" --operation broadcast --operation all_gather \
  --minbytes 1M --maxbytes 4G --stepfactor 4 "$@"
