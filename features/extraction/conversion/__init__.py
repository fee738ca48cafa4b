"""Running the networks in ONNX Runtime, which is faster than torch on a CPU."""
