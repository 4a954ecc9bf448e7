# It asks for no amd.com/gpu, so users' pods can still have every GPU.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent-amd
  namespace: gpufarm-agents
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gpufarm-agent-amd
  template:
    metadata:
      labels: *labels
    spec:
      # AMD's GPU operator sets the first label, or on a node with virtual functions the second.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: feature.node.kubernetes.io/amd-gpu, operator: In, values: ["true"] }
              - matchExpressions:
                  - { key: feature.node.kubernetes.io/amd-vgpu, operator: In, values: ["true"] }
      tolerations:
        - { key: amd.com/gpu, operator: Exists, effect: NoSchedule }
      # The device locks reach as far as the network namespace.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # To see whose processes are on a GPU.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: gpufarm-amd
          command: [farmctl, agent]
          env:
            - { name: FARM_COORDINATOR, value: coordinator.gpufarm.svc }
            - { name: FARM_JOIN, value: /etc/gpufarm/join/token }
            - { name: FARM_DATA, value: /var/lib/gpufarm }
            - name: FARM_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          # For /dev/kfd, /dev/dri and /dev/kmsg.
          securityContext: { privileged: true, runAsUser: 0 }
          volumeMounts:
            - { name: data, mountPath: /var/lib/gpufarm }
            - { name: join, mountPath: /etc/gpufarm/join, readOnly: true }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
      volumes:
        # The node's credentials and its spool outlast the pod.
        - name: data
          hostPath: { path: /var/lib/gpufarm-agent, type: DirectoryOrCreate }
        - name: join
          secret: { secretName: join }
        # Here the kubelet says whether a pod has a GPU. The folder outlasts its socket.
        - name: pod-resources
          hostPath: { path: /var/lib/kubelet/pod-resources, type: Directory }
