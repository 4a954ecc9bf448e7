#!/bin/sh
# Runs a command with a network and processes of its own, all of which end with it.
# The second address keeps getaddrinfo from taking the host for one with no IPv4.
exec unshare --net --pid --fork --mount-proc --kill-child \
    sh -c 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && "$@"; exit $?' sh "$@"
