# It asks for no nvidia.com/gpu, so users' pods can still have every GPU.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent-nvidia
  namespace: gpufarm-agents
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gpufarm-agent-nvidia
  template:
    metadata:
      labels: *labels
    spec:
      # NVIDIA's GPU operator takes these labels away while it upgrades the driver, and so ends the pod.
      # Releases before 26.7 have only the second.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"] }
              - matchExpressions:
                  - { key: nvidia.com/gpu.deploy.device-plugin, operator: In, values: ["true"] }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      runtimeClassName: nvidia
      # The device locks reach as far as the network namespace.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # To see whose processes are on a GPU.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: gpufarm-nvidia
          command: [farmctl, agent]
          env:
            - { name: FARM_COORDINATOR, value: coordinator.gpufarm.svc }
            - { name: FARM_JOIN, value: /etc/gpufarm/join/token }
            - { name: FARM_DATA, value: /var/lib/gpufarm }
            - name: FARM_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
          # A container keeps the libraries that it started with, which a new driver refuses.
          livenessProbe:
            exec:
              command: [sh, -c, '! timeout 20 nvidia-smi -L 2>&1 | grep -q "version mismatch"']
            periodSeconds: 120
            timeoutSeconds: 60
            failureThreshold: 2
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          # For the GPUs' device files and /dev/kmsg.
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
