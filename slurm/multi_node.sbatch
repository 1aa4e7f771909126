#!/usr/bin/env bash
# Trains on several nodes, with one task for each GPU. The run folder and the shards must be on a file
# system that they share. batch_size is the total, so the number of tasks must divide it.
#
#     sbatch --nodes 4 slurm/multi_node.sbatch ir50_mpd --data.source /data/MPD
#
# If the nodes have several networks, name the fast one in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME.
#SBATCH --job-name=palm-multi-node
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
# Two minutes before the time limit, the tasks are told to save and requeue. Pre-emption requeues too.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

source "${PALM_SLURM:-slurm}/common.sh"
train "$@"
