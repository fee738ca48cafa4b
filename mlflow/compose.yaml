# The shared MLflow server. docs/cluster.md lists the variables.
name: privtune-mlflow
services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${PGPASSWORD:?set a password for the database}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 2s
      retries: 30
  mlflow:
    build: {context: .., dockerfile: mlflow/Dockerfile}
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}
    environment:
      PGHOST: database
      PGPASSWORD: ${PGPASSWORD}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?set a password for the user admin}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?set it to a random text}
      MLFLOW_ARTIFACTS_DESTINATION: /artifacts
      MLFLOW_HOST: 0.0.0.0
      MLFLOW_SERVER_ALLOWED_HOSTS:
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS:
    ports: ["${MLFLOW_HOST:-127.0.0.1}:${MLFLOW_PORT:-5000}:5000"]
    volumes: [artifacts:/artifacts]
volumes:
  database:
  artifacts:
