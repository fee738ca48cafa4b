FROM python:3.11-slim
# The database has the schema of this very version, so a rebuild must not bring another one.
# docs/cluster.md says how to upgrade.
RUN pip install --no-cache-dir 'mlflow[auth]==3.19.0' psycopg2-binary boto3 \
    && useradd --create-home mlflow && install -d -o mlflow /artifacts
COPY mlflow/serve.sh /privtune/mlflow/
COPY results/tracking/ui/defaults.js /privtune/results/tracking/ui/
USER mlflow
CMD ["bash", "/privtune/mlflow/serve.sh"]
