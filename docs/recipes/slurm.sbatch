#!/usr/bin/env bash
#SBATCH --nodes=1 --gpus=4 --cpus-per-task=32 --mem=96G --time=04:00:00
#SBATCH --requeue --open-mode=append
# Usage: sbatch slurm.sbatch SPEC [FLAGS]
# The sweep stops ten minutes before the job's end, and the next job resumes it.

orchestrate sweep --time-limit 3h50m "$@"
status=$?
if [ "$status" -eq 75 ]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
