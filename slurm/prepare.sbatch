#!/usr/bin/env bash
# Builds the shards and fetches pretrained weights, on a CPU node that is online. Give it the training
# job's config and options, and let that job wait for it:
#
#     id=$(sbatch --parsable slurm/prepare.sbatch mbfn_mpd --data.source /data/MPD)
#     sbatch --dependency afterok:$id slurm/one_node.sbatch mbfn_mpd --data.source /data/MPD
#
# The weights go to HF_HOME and TORCH_HOME, which the compute nodes must share. If they are offline,
# submit the training job with HF_HUB_OFFLINE=1 so that it doesn't wait for the network.
#SBATCH --job-name=palm-prepare
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --time=2:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

source "${PALM_SLURM:-slurm}/common.sh"
train "$@" --prepare_only --trainer.accelerator cpu --trainer.devices 1 --trainer.num_nodes 1
