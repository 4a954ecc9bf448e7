# A real API server has admitted these, and their pods. No kubelet has run them, and no GPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - coordinator.yaml
  - agent-nvidia.yaml
  - agent-amd.yaml
# Name here the images that you have built from deploy/container/Dockerfile, and pushed.
images:
  - { name: gpufarm, newName: localhost/gpufarm }
  - { name: gpufarm-nvidia, newName: localhost/gpufarm-nvidia }
  - { name: gpufarm-amd, newName: localhost/gpufarm-amd }
