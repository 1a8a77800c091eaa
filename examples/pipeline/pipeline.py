"""Fold normalisation, the digits model and a confidence test into one model, without Paddle.

python examples/pipeline/pipeline.py reader.json
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import modelio

DIGITS = Path(__file__).parent.parent / "digits"
classify = modelio.load(DIGITS / "model.json")
UNSURE = -1


def read_digits(scans):
    """Grey 64x64 scans in 0..255 -> each one's digit, or -1, and the model's confidence in it."""
    images = scans.reshape(-1, 1, 8, 8, 8, 8).mean(axis=(3, 5), dtype="float32") / 255
    is_negative = images.mean(axis=(1, 2, 3), keepdims=True) < 0.5
    images = np.where(is_negative, 1 - images, images)
    probabilities = classify(images)
    if probabilities.max(axis=1).min() < 0.9:
        # Only when some answer is in doubt: ask again with more contrast, and keep the surer answer.
        second = classify(np.clip(2 * images - 0.5, 0, 1))
        probabilities = np.where((second.max(axis=1) > probabilities.max(axis=1))[:, None], second, probabilities)
    confidence = probabilities.max(axis=1)
    return {"digit": np.where(confidence >= 0.9, probabilities.argmax(axis=1), UNSURE), "confidence": confidence}


def sample_scans():
    """A seven, its negative, and a grey page."""
    seven = np.asarray(Image.open(DIGITS / "seven.png"))
    return np.stack([seven, 255 - seven, np.full_like(seven, 140)])


def main(path):
    scans = sample_scans()
    spec = modelio.InputSpec([None, 64, 64], "uint8", "scans")
    modelio.save(modelio.trace(read_digits, [spec], examples=[scans[:1], scans]), path)
    for digit, confidence in zip(*modelio.Predictor(path).run({"scans": scans})):
        print(f"digit {digit:2}  confidence {confidence:.2f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "reader.json")
