# A farm to try on one machine: a coordinator and three nodes, each with its CPU for a device, over
# mutual TLS. After `make packages`:
#
#   docker compose -f deploy/container/compose.yml up --build --detach
#   docker compose -f deploy/container/compose.yml exec coordinator farmctl submit

x-agent: &agent
  image: ${IMAGE:-gpufarm-cpu}
  command: agent --coordinator coordinator --include-cpu
  init: true
  restart: on-failure
  depends_on: [coordinator]
  cap_drop: [ALL]

services:
  # Makes the CA and everybody's credentials, once. Each node sees only its own.
  pki:
    image: ${IMAGE:-gpufarm-cpu}
    build:
      context: ../../target/packages
      dockerfile: ../../deploy/container/Dockerfile
      args:
        BASE: ${BASE:-debian:bookworm-slim}
        PACKAGES: pocl-opencl-icd
    user: root
    entrypoint: [sh, -ec]
    command:
      - |
        test -e ~/.config/gpufarm/pki/ca.key || farmctl pki init --host coordinator
        for node in node1 node2 node3; do
          farmctl pki issue agent $$node --credentials /nodes/$$node/credentials
        done
        chown -R gpufarm: ~ /nodes
    network_mode: none
    volumes:
      - coordinator:/var/lib/gpufarm
      - node1:/nodes/node1
      - node2:/nodes/node2
      - node3:/nodes/node3

  coordinator:
    image: ${IMAGE:-gpufarm-cpu}
    command: coordinator --listen 0.0.0.0:7420
    init: true
    restart: on-failure
    depends_on:
      pki: { condition: service_completed_successfully }
    cap_drop: [ALL]
    volumes: ["coordinator:/var/lib/gpufarm"]

  # A node takes its name from its certificate.
  node1:
    <<: *agent
    volumes: ["node1:/var/lib/gpufarm"]
  node2:
    <<: *agent
    volumes: ["node2:/var/lib/gpufarm"]
  node3:
    <<: *agent
    volumes: ["node3:/var/lib/gpufarm"]

networks:
  default:
    internal: true

volumes:
  coordinator:
  node1:
  node2:
  node3:
