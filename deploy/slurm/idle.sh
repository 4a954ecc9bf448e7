#!/bin/sh
# The agent's idle_command. It asks no daemon, so a large fleet puts no load on slurmctld.
# shellcheck source=deploy/slurm/settings.sh
. "${0%/*}/settings.sh"

# The prolog leaves a file for each job, and the epilog takes it away.
[ -z "$(ls -A "$GPUFARM_RUN/jobs" 2>/dev/null)" ] || exit 1
# A job that began before the prolog was installed shows by its steps.
# With cgroup v2 there is always a `slurmstepd infinity`, which only holds Slurm's scope.
grep -lsx slurmstepd /proc/[0-9]*/comm | while read -r name; do
    grep -qszx infinity "${name%comm}cmdline" || exit 1
done
