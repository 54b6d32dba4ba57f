# Adds a Prometheus with Chartside's alert rules, for a site that has none. See docs/deploy/observe.md.

services:
  prometheus:
    image: prom/prometheus:v3.5.0
    user: "65534:65534"
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    tmpfs: [/tmp]
    environment:
      METRICS_TOKEN: ${CHARTSIDE_METRICS_TOKEN:?run setup.sh}
    # Prometheus reads a token from a file, and not from a variable.
    entrypoint: [sh, -c]
    command:
      - >-
        umask 077 && printenv METRICS_TOKEN >/tmp/metrics-token && exec prometheus
        --config.file=/etc/prometheus/prometheus.yaml --storage.tsdb.path=/prometheus --web.listen-address=0.0.0.0:9090
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 30s
    restart: unless-stopped

volumes:
  prometheus:
