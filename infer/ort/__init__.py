"""ONNX Runtime. No other code imports it."""
