# Prefect, Dask and S3 on one machine; see docs/runbook.md. Neither Prefect nor Dask asks for a
# password, so every port is published on loopback only.
name: knc

x-knc: &knc
  image: knc-dask
  build:
    context: ..
    dockerfile: infra/Dockerfile
  init: true
  restart: unless-stopped
  environment: &environment
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a user name for the S3 server}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a password of 8 or more characters}
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_REGION: us-east-1
    AWS_MAX_ATTEMPTS: "8" # about a minute of retries
    PREFECT_API_URL: http://prefect-server:4200/api

services:
  s3:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    entrypoint: [sh, -c, mkdir -p /data/knc && exec minio server /data] # with the bucket "knc"
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]

  dask-scheduler:
    <<: *knc
    command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
    ports: ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]

  dask-worker:
    <<: *knc
    command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "2", --memory-limit, 4GiB]
    depends_on: [dask-scheduler, s3]
    deploy:
      replicas: 2

  prefect-server:
    <<: *knc
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api # as the browser sees it
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/knc/.prefect"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 2m

  # Creates the work pool, and drives each flow run.
  prefect-worker:
    <<: *knc
    command: [prefect, worker, start, --pool, knc, --type, process, --install-policy, never]
    depends_on:
      prefect-server: { condition: service_healthy }
      dask-worker: { condition: service_started }

  # Registers prefect.yaml, then exits. It is restarted until the work pool exists.
  deploy:
    <<: *knc
    command: [prefect, --no-prompt, deploy, --all]
    restart: on-failure:10
    environment:
      <<: *environment
      KNC_LAKE: s3://knc
      KNC_LABEL: ${KNC_LABEL:-label}
      KNC_SCHEDULER: tcp://dask-scheduler:8786
    volumes: ["./prefect.yaml:/home/knc/prefect.yaml:ro"]
    depends_on: [prefect-worker]

volumes:
  s3:
  prefect:
