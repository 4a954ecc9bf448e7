# Scrapes a farm's coordinators, and loads its alerts. List each standby too.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gpufarm
    scrape_interval: 30s
    scrape_timeout: 25s
    static_configs:
      - targets: ["head:7421"]
    # A coordinator with no TLS, on loopback, needs none of what follows.
    scheme: https
    tls_config:
      ca_file: ca.crt # from the coordinator's PKI folder
    basic_auth:
      username: prometheus
      password_file: password.txt # farmctl pki password prometheus > password.txt
