# Run `sh setup.sh sandbox` or `sh setup.sh production` first. See docs/deploy/README.md.

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-chartside: &chartside
  <<: *confined
  build: { context: .., dockerfile: docker/Dockerfile, target: service }
  read_only: true
  tmpfs: [/tmp]
  env_file: .env # for the site's own tokens and CHARTSIDE_ variables
  environment:
    CHARTSIDE_CONFIG: /etc/chartside/chartside.toml
    CHARTSIDE_RECORD_KEY: ${CHARTSIDE_RECORD_KEY:?run setup.sh}
    CHARTSIDE_DATABASE_URL: postgresql+psycopg://chartside:${POSTGRES_PASSWORD:?run setup.sh}@postgres:5432/chartside
    CHARTSIDE_BROKER_URL: redis://:${REDIS_PASSWORD:?run setup.sh}@redis:6379/0
  volumes:
    - ${SITE_DIR:?run setup.sh}:/etc/chartside:ro
    - data:/var/lib/chartside
  networks: [default, storage]
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  restart: unless-stopped

x-sandbox-tool: &sandbox-tool
  <<: *confined
  profiles: [sandbox]
  build: { context: .., dockerfile: docker/Dockerfile, target: sandbox }

services:
  migrate:
    <<: *chartside
    command: [chartside, db, upgrade]
    healthcheck: { disable: true }
    depends_on:
      postgres: { condition: service_healthy }
    restart: "no"

  service:
    <<: *chartside
    ports: ["127.0.0.1:8000:8000"] # for the TLS proxy
    stop_grace_period: 20s

  imaging-worker:
    <<: *chartside
    build: { context: .., dockerfile: docker/Dockerfile, target: imaging }
    stop_grace_period: 60s

  agents-worker:
    <<: *chartside
    command: [chartside, worker, --queue, agents]
    healthcheck:
      test: [CMD, python, /opt/chartside/health.py, queue, agents]
      interval: 30s
      timeout: 20s
      start_period: 60s

  postgres:
    <<: *confined
    image: postgres:17.6-bookworm
    user: postgres
    environment:
      POSTGRES_USER: chartside
      POSTGRES_DB: chartside
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run setup.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      # Over TCP: while it sets itself up, it already answers on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, chartside]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  redis:
    <<: *confined
    image: redis:7.2.11-alpine
    user: redis
    # It saves nothing: every job is in the database.
    command: [redis-server, --bind, 0.0.0.0, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?run setup.sh}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run setup.sh}
    networks: [storage]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
    restart: unless-stopped

  # The sandbox: a FHIR server and an archive that ask for no password, and a test EHR.

  hapi:
    <<: *confined
    profiles: [sandbox]
    image: hapiproject/hapi:v8.12.0-1
    user: "65532:65532"
    environment:
      hapi.fhir.reuse_cached_search_results_millis: "0"
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, java, -cp, /app, HealthCheck]
      interval: 10s
      timeout: 15s
      start_period: 300s

  orthanc:
    <<: *confined
    profiles: [sandbox]
    image: orthancteam/orthanc:25.12.3
    user: "999:999"
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      ORTHANC__AUTHENTICATION_ENABLED: "false"
      ORTHANC__DICOM_SERVER_ENABLED: "false"
      ORTHANC__OVERWRITE_INSTANCES: "true"
    ports: ["127.0.0.1:8042:8042"]
    healthcheck:
      test: [CMD, python3, /probes/test-aliveness.py]
      interval: 10s
      start_period: 60s

  samples:
    <<: *sandbox-tool
    command: [chartside, demo, load, "http://hapi:8080/fhir", --dicomweb, "http://orthanc:8042/dicom-web"]
    depends_on:
      hapi: { condition: service_healthy }
      orthanc: { condition: service_healthy }

  # Makes a signing key and publishes its public half, as an EHR does. Hooks are sent from here.
  ehr:
    <<: *sandbox-tool
    command:
      - sh
      - -c
      - chartside demo keys . && exec python -m http.server 8001 --bind 0.0.0.0 --directory public
    environment:
      DEMO_API_KEY: ${DEMO_API_KEY:-}
    healthcheck:
      test: [CMD, python, /opt/chartside/health.py, url, "http://127.0.0.1:8001/jwks.json"]
      interval: 10s
      start_period: 60s
    depends_on:
      samples: { condition: service_completed_successfully }

networks:
  storage: { internal: true }

volumes:
  data:
  postgres:
