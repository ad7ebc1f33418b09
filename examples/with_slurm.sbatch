#!/bin/bash
# Stages a model on every node's own disk, reading its source once, and then runs a command.
#   sbatch --nodes 16 with_slurm.sbatch hf://org/model /nvme/model python train.py
#SBATCH --job-name=staged
#SBATCH --ntasks-per-node=2
set -eu
source=$1 model=$2
shift 2

srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 weightcast pull "$source" "$model"
srun weightcast once -- du -sh "$model"
srun "$@"
