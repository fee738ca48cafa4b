"""Writing a model as one ONNX graph, from raw words and numbers to probabilities."""

ONNX_FILE = "model.onnx"
