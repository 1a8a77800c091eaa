from modelio.converters.exporting import export_onnx  # noqa: F401
