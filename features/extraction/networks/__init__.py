"""The pretrained networks that an extraction runs on each photo."""
