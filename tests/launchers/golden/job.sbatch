#!/bin/sh
#SBATCH --job-name=autotune
#SBATCH --account="a\\b c"
#SBATCH --partition=gpu
#SBATCH --qos=high
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=1:06:00
#SBATCH --signal=B:USR1@90
#SBATCH --chdir="/runs/it's a \"name\" $(x) `y`; #z"
#SBATCH --output="/runs/it's a \"name\" $(x) `y`; #z/slurm-%j.out"
#SBATCH --open-mode=append
#SBATCH --exclusive
#SBATCH -C "h100|h200"

export AUTOTUNE_JOB_ID="$SLURM_JOB_ID"
cd '/home/a b' || exit
exec python -m autotune tune --out 'it'"'"'s a "name" $(x) `y`; #z'
