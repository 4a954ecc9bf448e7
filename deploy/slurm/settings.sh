# Read by the scripts beside it. Slurm gives them no PATH and no HOME.
# shellcheck shell=sh
export PATH=/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/opt/slurm/bin:/opt/slurm/sbin
# Compiled kernels go into gpufarm/ here.
export XDG_CACHE_HOME=/var/cache
# It must be empty after a boot.
export GPUFARM_RUN=/run/gpufarm
# The agent's user must be able to list the jobs there.
umask 022
# What the epilog runs on a job's GPUs.
export GPUFARM_PROFILE=quick
