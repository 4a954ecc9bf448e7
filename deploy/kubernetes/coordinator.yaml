apiVersion: v1
kind: Service
metadata:
  name: coordinator
  namespace: gpufarm
spec:
  selector:
    app.kubernetes.io/name: gpufarm-coordinator
  ports:
    - { name: grpc, port: 7420 }
    - { name: web, port: 7421 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
  namespace: gpufarm
spec:
  # Several would need PostgreSQL, and one CA between them.
  replicas: 1
  serviceName: coordinator
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gpufarm-coordinator
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The CA is on the volume, and not in a secret, so that the coordinator can renew its certificate.
        - name: pki
          image: gpufarm
          command:
            - sh
            - -c
            - test -e "$FARM_PKI/ca.key" || farmctl pki init --host coordinator.gpufarm.svc
          env: &env
            - { name: FARM_DEFAULT_DATA, value: /var/lib/gpufarm }
            - { name: FARM_PKI, value: /var/lib/gpufarm/pki }
            - { name: FARM_CREDENTIALS, value: /var/lib/gpufarm/operator }
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: &mounts
            - { name: data, mountPath: /var/lib/gpufarm }
            - { name: tmp, mountPath: /tmp }
      containers:
        - name: coordinator
          image: gpufarm
          command: [farmctl, coordinator, --listen, "0.0.0.0:7420", --http, "0.0.0.0:7421"]
          env: *env
          ports:
            - { name: grpc, containerPort: 7420 }
            - { name: web, containerPort: 7421 }
          readinessProbe:
            httpGet: { path: /readyz, port: web, scheme: HTTPS }
          resources:
            requests: { cpu: "1", memory: 1Gi }
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
