# From the repository's root, with .env made from .env.example:
#   docker compose up -d                    PostgreSQL alone
#   docker compose --profile deploy up -d   also blockhaul, Prometheus and Grafana
name: blockhaul

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  # Unlike the default driver, this one rotates its files.
  logging:
    driver: local

services:
  postgres:
    <<: *service
    image: postgres:18
    command: [postgres, -c, config_file=/etc/postgresql/postgresql.conf]
    environment:
      POSTGRES_USER: blockhaul
      POSTGRES_DB: blockhaul
      POSTGRES_PASSWORD: ${PGPASSWORD:?set it in .env}
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes:
      # From version 18 the image keeps its data in 18/docker under this folder, no longer in data.
      - postgres:/var/lib/postgresql
      - ./postgresql.conf:/etc/postgresql/postgresql.conf:ro
    # Parallel queries outgrow the default of 64 MB.
    shm_size: 1gb
    # Time for the last checkpoint. A kill would mean replaying up to max_wal_size.
    stop_grace_period: 5m
    healthcheck:
      # Over TCP, since the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=blockhaul]
      interval: 5s
      # Crash recovery in the middle of a load can take minutes.
      start_period: 15m

  blockhaul:
    <<: *service
    profiles: [deploy]
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # Whole files, since names such as GNOSIS_RPC_URL cannot be listed ahead.
    env_file:
      - { path: ../.env, required: false }
      - { path: ../.env.local, required: false }
    environment:
      # What the files say of these two holds for the host.
      DATABASE_URL: postgres://blockhaul@postgres/blockhaul
      HTTP_ADDR: 0.0.0.0:9464
      PGPASSWORD: ${PGPASSWORD:?set it in .env}
      # In the files too, and not blockhaul's to know.
      GRAFANA_PASSWORD: ""
    # For a node on the host. Docker Desktop has this name already; Linux does not.
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:${BLOCKHAUL_PORT:-9464}:9464"]
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    read_only: true
    cap_drop: [ALL]

  prometheus:
    <<: *service
    profiles: [deploy]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - prometheus:/prometheus
      - ../grafana/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../grafana/rules:/etc/prometheus/rules:ro
    cap_drop: [ALL]

  grafana:
    <<: *service
    profiles: [deploy]
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/blockhaul.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
    cap_drop: [ALL]

volumes:
  postgres:
  prometheus:
  grafana:
