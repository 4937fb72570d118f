# Three hosts with different quotas run jobs 1 and 2 of app/. Flower: http://127.0.0.1:5555/allot
#   docker compose up --build
name: celery-allot

x-app: &app
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    CELERY_BROKER_URL: redis://redis:6379/0
    CELERY_RESULT_BACKEND: redis://redis:6379/1
  init: true
  cap_drop: [ALL]
  depends_on:
    redis: {condition: service_healthy}

x-host: &host
  <<: *app
  restart: unless-stopped
  # A warm shutdown waits for running tasks, so this must exceed the longest one.
  stop_grace_period: 5m
  volumes:
    - output:/output
  healthcheck:
    test: [CMD, celery, -A, app, allot, alive]
    interval: 10s
    timeout: 10s
    start_period: 60s

services:
  redis:
    image: redis:8
    user: redis
    # It has no password: only these containers and this machine's loopback reach it.
    command: [redis-server, /etc/redis.conf, --dir, /data, --bind, 0.0.0.0, --protected-mode, "no"]
    restart: unless-stopped
    cap_drop: [ALL]
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    volumes:
      - ./deploy/redis.conf:/etc/redis.conf:ro
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 2s
      timeout: 5s
      start_period: 60s

  # A worker's host is its container's hostname.
  a:
    <<: *host
    hostname: a
    command: celery -A app worker --loglevel=INFO --task-events --concurrency=1 --quota big_ram=1
  b:
    <<: *host
    hostname: b
    command: celery -A app worker --loglevel=INFO --task-events --concurrency=1 --quota big_ram=2
  c:
    <<: *host
    hostname: c
    command: celery -A app worker --loglevel=INFO --task-events --concurrency=1 --quota big_ram=3

  flower:
    <<: *app
    command: celery -A app flower --address=0.0.0.0 --port=5555
    restart: unless-stopped
    ports:
      - 127.0.0.1:${FLOWER_PORT:-5555}:5555
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:5555/healthcheck")
      interval: 10s
      timeout: 10s
      start_period: 60s

  submit:
    <<: *app
    command: sh -c "python -m app archive && python -m app index"
    depends_on:
      a: {condition: service_healthy}
      b: {condition: service_healthy}
      c: {condition: service_healthy}
      flower: {condition: service_healthy}

volumes:
  output:
  redis:
