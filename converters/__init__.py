"""Program in, program or ONNX out."""
