"""The canonical program as an ONNX graph."""
