apiVersion: v1
kind: Namespace
metadata:
  name: gpufarm
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Whoever can make a pod here is root on the nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: gpufarm-agents
  labels:
    pod-security.kubernetes.io/enforce: privileged
