"""What ONNX Runtime lacks or gets wrong, on any device. Every target passes through here, since a standard export
must run there too.
"""
