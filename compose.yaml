# A small fleet on one host. It has not been run: see docs/status.md.
x-perdure: &perdure
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 35s
  volumes:
    - workspace:/workspace
    # In the short form, a bare file name would be taken for a volume's.
    - type: bind
      source: ${AGENT:?the path of a module that exports an agent}
      target: /app/agent.mjs
      read_only: true
      bind: { selinux: z }
  environment:
    PERDURE_STORE: postgres://perdure:${POSTGRES_PASSWORD:?letters and digits}@postgres/perdure
    PERDURE_TOKEN: ${PERDURE_TOKEN:?the operator's token}
    TEMPORAL_ADDRESS: temporal:7233
    ANTHROPIC_API_KEY:
    OPENAI_API_KEY:
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }
  healthcheck:
    test: [CMD, curl, --fail, "http://127.0.0.1:7373/healthz?ready"]
    interval: 10s

services:
  server:
    <<: *perdure
    command: [serve, --no-run, --agent, /app/agent.mjs, --host, 0.0.0.0, --allow-host, server]
    ports: ["127.0.0.1:7373:7373"]

  worker:
    <<: *perdure
    command: [worker, --agent, /app/agent.mjs, --host, 0.0.0.0, --port, "7373"]
    deploy: { replicas: 3 }
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges=true
      # The sandbox makes namespaces and mounts /proc, which Docker's defaults forbid.
      # Remove these four if your agent runs no commands.
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
      - label=disable

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  # The development server, with no volume: workers rebuild from PostgreSQL whatever it forgets.
  temporal:
    image: temporalio/temporal
    restart: unless-stopped
    command: [server, start-dev, --headless, --ip, 0.0.0.0]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30

volumes:
  postgres:
  workspace:
