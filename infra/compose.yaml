# S3, PostgreSQL, MLflow and Ray on one machine. docs/clusters.md says how to start and use it.
# Ports are published on loopback only: MLflow has no password of its own.
name: raycap

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: raycap
  AWS_SECRET_ACCESS_KEY: ${RAYCAP_S3_SECRET:?is missing from infra/.env}

x-raycap: &raycap
  image: raycap:cpu
  pull_policy: never
  init: true
  restart: unless-stopped

x-ray: &ray
  <<: *raycap
  shm_size: 4gb
  environment:
    <<: *s3
    RAYCAP_STORAGE: s3://raycap/storage
    MLFLOW_TRACKING_URI: http://mlflow:5000
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?is missing from infra/.env}
    RAYCAP_API_KEY: ${RAYCAP_API_KEY:?is missing from infra/.env}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for keys, so the parts behind it stay inside the container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 3s
      retries: 40

  bucket:
    <<: *raycap
    build: {context: .., dockerfile: infra/Dockerfile}
    pull_policy: build
    restart: on-failure:5
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "raycap" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="raycap")
    environment: *s3
    depends_on:
      s3: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${RAYCAP_POSTGRES_PASSWORD:?is missing from infra/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 3s
      retries: 40

  mlflow:
    <<: *raycap
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=s3://raycap/mlflow
    environment:
      <<: *s3
      PGPASSWORD: ${RAYCAP_POSTGRES_PASSWORD}
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5000/health"]
      interval: 5s
      retries: 40
    depends_on:
      bucket: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}

  ray-head:
    <<: *ray
    command: [ray, start, --head, --block, --port=6379, --num-cpus=0, --dashboard-host=0.0.0.0]
    ports: ["127.0.0.1:8265:8265", "127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, ray, health-check, "--address=ray-head:6379"]
      interval: 10s
      retries: 20
    depends_on:
      mlflow: {condition: service_healthy}

  ray-worker:
    <<: *ray
    command: [ray, start, --block, "--address=ray-head:6379"]
    depends_on:
      ray-head: {condition: service_healthy}

volumes:
  s3:
  postgres:
