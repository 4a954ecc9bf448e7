# shellcheck shell=sh
# Starts a guest agent on a node, and removes all that it wrote once it has ended.
#
# The node's sh reads this from its standard input, on which the binary and the guest's orders follow.
# So it is one function, which is read whole before any of it runs.
#
#   start SHA256 BYTES PATH     of the host's binary
start() {
    for place in "${TMPDIR:-/tmp}" /var/tmp "$HOME"; do
        folder=$(mktemp -d "$place/gpufarm.XXXXXX" 2>/dev/null) || continue
        # A folder that is mounted noexec has no executable file.
        : >"$folder/farmctl" && chmod 700 "$folder/farmctl" && test -x "$folder/farmctl" && break
        rm -rf "$folder"
        folder=
    done
    if test -z "$folder"; then
        echo "no program can be run from ${TMPDIR:-/tmp}, /var/tmp or $HOME: set TMPDIR there" >&2
        exit 2
    fi
    trap 'rm -rf "$folder"' EXIT
    trap 'exit 3' HUP INT PIPE TERM

    for program in "$3" "$(command -v farmctl)" "$folder/farmctl"; do
        if test "$program" = "$folder/farmctl"; then
            echo 'gpufarm:"Binary"'
            timeout 600 head -c "$2" >"$program"
        fi
        if test -x "$program" && test "$(sha256sum <"$program")" = "$1  -"; then
            TMPDIR=$folder "$program" guest "$folder"
            exit
        fi
    done
    echo "farmctl could not be copied to $folder" >&2
    exit 2
}
