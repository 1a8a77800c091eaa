"""From Python code to a program: capture, eager runs on probes, and the causes of a wrong conversion.

The verdict needs a Predictor, so it lives in `modelio.infer.tracing`.
"""
