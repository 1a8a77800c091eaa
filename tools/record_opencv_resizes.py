"""Records what OpenCV makes of small random images, for tests/infer/images/test_preprocess.py. Needs opencv-python."""

from pathlib import Path

import cv2
import numpy as np

SIZES = [(4, 5), (7, 10), (30, 9), (21, 35), (1, 1)]
ZOOMS = [0.37, 1.62]

if __name__ == "__main__":
    image = np.random.default_rng(0).integers(0, 256, (14, 20, 3), "uint8")
    arrays = {"image": image}
    for code in range(5):
        arrays |= {f"{code} {h}x{w}": cv2.resize(image, (w, h), interpolation=code) for h, w in SIZES}
        arrays |= {f"{code} {zoom}": cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=code) for zoom in ZOOMS}
    np.savez_compressed(Path(__file__).parent.parent / "tests/data/opencv_resizes.npz", **arrays)
