# A whole lab. docs/operations.md says how to make the three secrets that it needs.
name: kernelvet

x-broker: &broker
  KVET_BROKER_URL: redis://:${REDIS_PASSWORD:?see docs/operations.md}@redis:6379/0

x-confined: &confined
  init: true
  cap_drop: [ALL]

x-logging: &logging
  driver: local # rotates

x-worker: &worker
  <<: *confined
  restart: unless-stopped
  logging: *logging
  command:
    - sh
    - -c
    - KVET_TOKEN=$$(cat /var/lib/kvet-token/worker) exec kvet worker
  # Docker's defaults forbid the namespaces and the new /proc that bubblewrap makes for each job.
  security_opt:
    - no-new-privileges:true
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined
  volumes:
    - token:/var/lib/kvet-token:ro
    - cache:/var/cache/kvet
  depends_on:
    enrol: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD-SHELL, 'find "$$KVET_HEALTH_FILE" -newermt "30 seconds ago" | grep -q .']
    interval: 10s
    start_period: 5m
  stop_grace_period: 1m

x-worker-environment: &worker-environment
  <<: *broker
  KVET_URL: http://service:8000
  KVET_CACHE_DIR: /var/cache/kvet
  KVET_HEALTH_FILE: /tmp/kvet-health

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    logging: *logging
    environment:
      POSTGRES_USER: kvet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/operations.md}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while the image sets a new database up, only its Unix socket answers.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, kvet]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:7
    restart: unless-stopped
    logging: *logging
    # It keeps nothing: the service calls workers again while jobs wait.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 5s

  service:
    <<: *confined
    build: &service-image
      context: .
      dockerfile: docker/service.Dockerfile
    restart: unless-stopped
    logging: *logging
    command: [kvet, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *broker
      KVET_DATABASE_URL: postgresql://kvet:${POSTGRES_PASSWORD}@postgres:5432/kvet
      KVET_TOKEN: ${KVET_ADMIN_TOKEN:?see docs/operations.md}
      # The GitHub bot, if these are set: see docs/github.md.
      KVET_PUBLIC_URL: ${KVET_PUBLIC_URL:-}
      KVET_GITHUB_APP_ID: ${KVET_GITHUB_APP_ID:-}
      KVET_GITHUB_PRIVATE_KEY_FILE: ${KVET_GITHUB_PRIVATE_KEY_FILE:+/run/secrets/github-key}
      KVET_GITHUB_WEBHOOK_SECRET: ${KVET_GITHUB_WEBHOOK_SECRET:-}
      KVET_GITHUB_REPOSITORIES: ${KVET_GITHUB_REPOSITORIES:-}
      KVET_GITHUB_API_URL: ${KVET_GITHUB_API_URL:-}
    secrets: [github-key]
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get("http://127.0.0.1:8000/healthz", trust_env=False).raise_for_status()
      interval: 5s
      start_period: 1m

  # Makes the workers' token once, so that they never hold the admin's.
  enrol:
    <<: *confined
    build: *service-image
    command:
      - sh
      - -c
      - >-
        cd /var/lib/kvet-token && umask 077 &&
        { test -s worker || kvet token create "compose-$$(date +%s)" --role worker > worker; }
    environment:
      KVET_URL: http://service:8000
      KVET_TOKEN: ${KVET_ADMIN_TOKEN}
    volumes:
      - token:/var/lib/kvet-token
    depends_on:
      service: { condition: service_healthy }

  worker:
    <<: *worker
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args: { BASE: "ubuntu:24.04", TORCH_BACKEND: cpu }
    environment:
      <<: *worker-environment
      KVET_DEVICE: cpu

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
    environment:
      <<: *worker-environment
      KVET_DEVICE: cuda
    volumes:
      - token:/var/lib/kvet-token:ro
      - cache:/var/cache/kvet
      # NVIDIA's toolkit covers part of /proc, and a sandbox then gets its own only if a whole one
      # is mounted too. The image makes the folder above it, which only root may enter.
      - /proc:/var/lib/kvet-proc/whole
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

secrets:
  github-key:
    file: ${KVET_GITHUB_PRIVATE_KEY_FILE:-/dev/null}

volumes:
  database:
  token:
  cache:
