# First put ERC_SEND_TOKEN and ERC_VIEW_TOKEN in .env: see docs/deployment.md.
# One machine: docker compose up --build
# With the history, once .env also has POSTGRES_PASSWORD and ERC_HISTORY: docker compose --profile history up
# On a GPU:    docker compose --profile gpu up --build --scale analyse=0

# Each image is built by one service: edge by topics, cpu by segment and gpu by analyse-gpu.
x-command: &command
  image: erc-stream:0.1.0-edge
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

x-environment: &environment
  ERC_KAFKA: kafka:19092
  ERC_REDIS: redis://redis:6379
  ERC_METRICS_PORT: "9464"

x-worker: &worker
  <<: *command
  image: erc-stream:0.1.0-cpu
  environment: *environment
  volumes: ["models:/cache"]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    topics: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 10s
    start_period: 5m

x-server: &server
  <<: *command
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    topics: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 1m

  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --save, ""]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]
      interval: 5s

  postgresql:
    image: postgres:18
    profiles: [history]
    restart: unless-stopped
    volumes: ["history:/var/lib/postgresql"]
    environment:
      POSTGRES_USER: erc
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=erc]
      interval: 5s

  topics:
    <<: *command
    build: {context: ., dockerfile: deploy/Dockerfile, target: edge}
    command: [topics]
    environment: *environment
    depends_on:
      kafka: {condition: service_healthy}

  segment:
    <<: *worker
    build: {context: ., dockerfile: deploy/Dockerfile, target: cpu}
    command: [worker, --stage, segment]

  analyse:
    <<: *worker
    command: [worker, --stage, analyse, --device, cpu]

  analyse-gpu:
    <<: *worker
    profiles: [gpu]
    image: erc-stream:0.1.0-gpu
    build: {context: ., dockerfile: deploy/Dockerfile, target: gpu}
    command: [worker, --stage, analyse, --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  gateway:
    <<: *server
    command: [gateway, --host=0.0.0.0]
    ports: ["127.0.0.1:8081:8081"]
    environment:
      <<: *environment
      ERC_SEND_TOKEN: ${ERC_SEND_TOKEN:-}
      ERC_PUBLIC_URL: ${ERC_PUBLIC_URL:-}
      ERC_TWILIO_TOKEN: ${ERC_TWILIO_TOKEN:-}
      ERC_AUDIOHOOK_KEY: ${ERC_AUDIOHOOK_KEY:-}
      ERC_AUDIOHOOK_SECRET: ${ERC_AUDIOHOOK_SECRET:-}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/readyz')"]
      interval: 10s

  dashboard:
    <<: *server
    command: [dashboard, --host=0.0.0.0]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *environment
      ERC_VIEW_TOKEN: ${ERC_VIEW_TOKEN:-}
      ERC_HISTORY: ${ERC_HISTORY:-}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s

  webhook:
    <<: *server
    profiles: [webhook]
    command: [webhook]
    environment:
      <<: *environment
      ERC_WEBHOOK_URL: ${ERC_WEBHOOK_URL:-}
      ERC_WEBHOOK_SECRET: ${ERC_WEBHOOK_SECRET:-}
      ERC_WEBHOOK_FORMAT: ${ERC_WEBHOOK_FORMAT:-}
      ERC_DASHBOARD_URL: ${ERC_DASHBOARD_URL:-}

  record:
    <<: *server
    profiles: [history]
    command: [record]
    environment:
      <<: *environment
      ERC_HISTORY: ${ERC_HISTORY:-}
      ERC_HISTORY_RETENTION: ${ERC_HISTORY_RETENTION:-}
    depends_on:
      topics: {condition: service_completed_successfully}
      postgresql: {condition: service_healthy}

volumes:
  history:
  kafka:
  redis:
  models:
