FROM python:3.11-slim
RUN pip install --no-cache-dir 'mlflow[auth]>=3.18,<4' psycopg2-binary boto3 \
    && useradd --create-home mlflow && install -d -o mlflow /artifacts
COPY serve.sh /usr/local/bin/serve.sh
USER mlflow
CMD ["bash", "/usr/local/bin/serve.sh"]
