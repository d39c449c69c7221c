# From the repository's root, with .env made from .env.example:
#   docker compose up -d                    PostgreSQL alone
#   docker compose --profile deploy up -d   also blockhaul, Prometheus and Grafana
#   docker compose up -d citus-setup        a Citus cluster instead, which is the profile `citus`
name: blockhaul

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  # Unlike the default driver, this one rotates its files.
  logging:
    driver: local

x-healthcheck: &healthcheck
  # Over TCP, since the temporary server of the first start answers on the socket.
  test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=blockhaul]
  interval: 5s
  # Crash recovery in the middle of a load can take minutes.
  start_period: 15m

x-citus-node: &citus-node
  <<: *service
  profiles: [citus]
  image: &citus-image citusdata/citus:14.0.0
  command: [postgres, -c, config_file=/etc/postgresql/postgresql.conf]
  environment:
    POSTGRES_USER: blockhaul
    POSTGRES_DB: blockhaul
    POSTGRES_PASSWORD: ${PGPASSWORD:?set it in .env}
    # The nodes log in to each other with it.
    PGPASSWORD: ${PGPASSWORD:?set it in .env}
  shm_size: 1gb
  stop_grace_period: 5m
  healthcheck: *healthcheck

x-citus-settings: &citus-settings ./citus.conf:/etc/postgresql/postgresql.conf:ro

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
    healthcheck: *healthcheck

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

  citus:
    <<: *citus-node
    ports: ["127.0.0.1:${CITUS_PORT:-5433}:5432"]
    volumes: ["citus:/var/lib/postgresql", *citus-settings]

  citus-worker-1:
    <<: *citus-node
    volumes: ["citus-worker-1:/var/lib/postgresql", *citus-settings]

  citus-worker-2:
    <<: *citus-node
    volumes: ["citus-worker-2:/var/lib/postgresql", *citus-settings]

  # Introduces the nodes to each other, and ends.
  citus-setup:
    <<: *service
    profiles: [citus]
    restart: "no"
    image: *citus-image
    entrypoint: [psql, --host=citus, --username=blockhaul, --set=ON_ERROR_STOP=1, --file=/citus.sql]
    environment:
      PGPASSWORD: ${PGPASSWORD:?set it in .env}
    volumes: ["./citus.sql:/citus.sql:ro"]
    healthcheck:
      disable: true
    depends_on:
      citus: { condition: service_healthy }
      citus-worker-1: { condition: service_healthy }
      citus-worker-2: { condition: service_healthy }
    cap_drop: [ALL]

volumes:
  citus:
  citus-worker-1:
  citus-worker-2:
  postgres:
  prometheus:
  grafana:
