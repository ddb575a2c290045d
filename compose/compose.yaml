# One machine, with one copy of the data. docs/deploying.md has the steps.
name: stablepipe

x-service: &service
  restart: unless-stopped
  # Rotated, unlike the default driver's logs.
  logging: { driver: local }

services:
  stablepipe:
    <<: *service
    build: ..
    environment:
      STABLEPIPE_ADMIN_TOKEN: ${STABLEPIPE_ADMIN_TOKEN:?make one with openssl rand -hex 32, and put it in .env}
      STABLEPIPE_MASTER_KEY: ${STABLEPIPE_MASTER_KEY:?make one with openssl rand -hex 32, and put it in .env}
      STABLEPIPE_LOG_FORMAT: json
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - stablepipe:/var/lib/stablepipe
      - type: bind
        source: ./stablepipe.toml
        target: /etc/stablepipe/stablepipe.toml
        read_only: true
        # Or a missing file would become an empty directory.
        bind: { create_host_path: false }
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, stablepipe, health]
      interval: 10s
      timeout: 5s
      start_period: 2m
    depends_on:
      kafka: { condition: service_healthy }
      scylla: { condition: service_healthy }

  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    # Any one of these makes the image drop its packaged configuration, so all are given.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # A lone broker has no replica to fall back on after a power loss.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 20s
      timeout: 20s
      start_period: 2m

  scylla:
    <<: *service
    image: scylladb/scylla:2026.2.4
    # With periodic sync, a crash of a lone node loses writes that it had acknowledged.
    command: --smp 1 --memory 1G --overprovisioned 1 --commitlog-sync batch
    volumes: ["scylla:/var/lib/scylla"]
    stop_grace_period: 1m
    healthcheck:
      test: [CMD, cqlsh, scylla, -e, "SELECT key FROM system.local"]
      interval: 15s
      timeout: 15s
      start_period: 3m

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./prometheus:/etc/prometheus:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      timeout: 5s
      start_period: 1m

  grafana:
    <<: *service
    profiles: [monitoring]
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?make one with openssl rand -hex 32, and put it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stablepipe.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      timeout: 5s
      start_period: 1m
    depends_on:
      prometheus: { condition: service_healthy }

volumes:
  stablepipe:
  kafka:
  scylla:
  prometheus:
  grafana:
