"""MLflow's own server, with defaults.js added to its page. `mlflow server` finds it by name."""

from importlib.resources import files
from pathlib import Path


def create_app() -> object:
    from flask import request
    from mlflow.server import app as flask_app

    script = files(__package__).joinpath("defaults.js").read_text("utf-8")
    index = Path(flask_app.static_folder or "", "index.html").read_text("utf-8")
    page = index.replace("</head>", f"<script>{script}</script></head>", 1)
    flask_app.before_request(lambda: page if request.path == "/" else None)

    from mlflow.server.fastapi_app import app

    return app
