#!/usr/bin/env bash
# Trains on one node, with one task for each GPU. For four GPUs:
#
#     sbatch --ntasks-per-node 4 --gres gpu:4 slurm/one_node.sbatch mbfn_mpd --data.source /data/MPD
#
# With no GPUs, add `--gres none`: each task is then a CPU process.
#SBATCH --job-name=palm-one-node
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
# Two minutes before the time limit, the tasks are told to save and requeue. Pre-emption requeues too.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

source "${PALM_SLURM:-slurm}/common.sh"
train "$@"
