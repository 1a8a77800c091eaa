"""Records what Paddle's toolkits feed to a model and make of its outputs, for tests/infer/images/test_toolkits.py.

    python -m tools.toolkits.record paddlex3    # needs paddlex[ocr-core]==3.7.2; no Paddle, and no model
    python -m tools.toolkits.record paddlex2    # paddlex==2.1.0
    python -m tools.toolkits.record paddlex1    # paddlex==1.3.11
    python -m tools.toolkits.record ppdet       # paddledet==2.6.0
    python -m tools.toolkits.record paddleseg   # paddleseg==2.8.0

Install all but the first with `--no-deps --target FOLDER`, and put that folder on PYTHONPATH in the first's
environment: only their image steps are loaded.
"""
