#!/bin/sh
# The coordinator's on_change command, for Kubernetes. Its kubectl must be able to get and patch nodes.
#
# The cordon is applied server-side, so the API server knows whose it is, and giving ours up leaves
# anybody else's standing. It exits with 75 where it has changed nothing.
set -eu
action=$1 node=$2 reason=$4
[ "$action" = note ] && exit 0

apply() {
    printf '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "%s"}%s}' "$node" "$1" |
        kubectl apply --server-side --field-manager gpufarm --filename -
}

# This also fails for a node that does not exist, which applying would create.
cordoned=$(kubectl get node "$node" --output 'jsonpath={.spec.unschedulable}') || exit 75
if [ "$action" = resume ]; then
    apply ''
    exec kubectl annotate node "$node" gpufarm/reason-
fi

ours=$(kubectl get node "$node" --show-managed-fields \
    --output 'jsonpath={.metadata.managedFields[?(@.manager=="gpufarm")].fieldsV1.f:spec}')
if [ "$cordoned" = true ] && [ -z "$ours" ]; then
    # Failing has the coordinator ask again, so the node is cordoned if that cordon is lifted.
    echo "somebody else has cordoned $node" >&2
    exit 75
fi
apply ', "spec": {"unschedulable": true}'
exec kubectl annotate --overwrite node "$node" "gpufarm/reason=$reason"
