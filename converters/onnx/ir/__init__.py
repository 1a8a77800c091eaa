"""An ONNX graph as light Python objects, and the means to build, print, check and write one."""
