#!/usr/bin/env bash
# The shared MLflow server: PostgreSQL, proxied artifacts and basic authentication.
# docs/cluster.md lists the variables. No secret is put on a command line or into a file.
set -euo pipefail

: "${PGPASSWORD:?set it to the password of the database user}"
: "${MLFLOW_AUTH_ADMIN_PASSWORD:?set it to a password of at least 12 characters for the user admin}"
: "${MLFLOW_FLASK_SERVER_SECRET_KEY:?set it to a random text, as from: openssl rand -hex 32}"
: "${MLFLOW_ARTIFACTS_DESTINATION:?set it to a folder or an s3:// address}"
export PGHOST=${PGHOST:-127.0.0.1} PGUSER=${PGUSER:-mlflow} PGDATABASE=${PGDATABASE:-mlflow}

# The database driver reads the rest of the address from the PG variables.
database=postgresql+psycopg2:///$PGDATABASE

MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
export MLFLOW_AUTH_CONFIG_PATH
cat >"$MLFLOW_AUTH_CONFIG_PATH" <<END
[mlflow]
default_permission = READ
database_uri = $database
admin_username = admin
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
# Without this cache, hashing the password would take most of each request's time.
auth_cache_ttl_seconds = 60
END

# MLflow has no setting that adds a script to its page. So the server runs from links to the
# installed files, among which the page alone is a copy, with the script of `privtune ui` in it.
installed=$(python -P -c 'import importlib.util as u; print(u.find_spec("mlflow").origin)')
linked=$(mktemp -d)
cp -rs "$(dirname "$installed")" "$linked"
build=$linked/mlflow/server/js/build
cp "$(dirname "$0")/../results/tracking/ui/defaults.js" "$build/static/privtune.js"
sed -i 's|</head>|<script src="static-files/static/privtune.js"></script>&|' "$build/index.html"
export PYTHONPATH=$linked${PYTHONPATH:+:$PYTHONPATH}

export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
export MLFLOW_ENABLE_AI_GATEWAY=false MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
# Several S3-compatible stores reject the checksums that boto3 adds by default.
export AWS_REQUEST_CHECKSUM_CALCULATION=${AWS_REQUEST_CHECKSUM_CALCULATION:-when_required}
export AWS_RESPONSE_CHECKSUM_VALIDATION=${AWS_RESPONSE_CHECKSUM_VALIDATION:-when_required}
exec mlflow server --app-name basic-auth --backend-store-uri "$database" \
  --serve-artifacts --artifacts-destination "$MLFLOW_ARTIFACTS_DESTINATION" \
  --host "${MLFLOW_HOST:-127.0.0.1}" --port "${MLFLOW_PORT:-5000}" --workers "${MLFLOW_WORKERS:-4}"
