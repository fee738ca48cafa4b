"""The entry to a model for MLflow. Logged models name this module, so it stays where it is."""

from privtune.inference.serving.pyfunc import _load_pyfunc

__all__ = ["_load_pyfunc"]
