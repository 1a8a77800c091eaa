"""Train the example's classifier with Paddle 3, and draw its sample image: python train.py

Needs paddlepaddle, scikit-learn and pillow. The data is "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0), as scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
HELD_OUT = 300


class Digits(nn.Layer):
    """Takes 8x8 grey images in 0..1, dark ink on white, and gives the probability of each digit."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2D(1, 16, 3, padding=1),
            nn.BatchNorm2D(16),
            nn.ReLU(),
            nn.Conv2D(16, 24, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2D(2),
            nn.Flatten(),
        )
        self.head = nn.Linear(24 * 4 * 4, 10)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return nn.functional.softmax(self.head(self.features(1 - image)))


def train(images: np.ndarray, labels: np.ndarray) -> Digits:
    net, order = Digits(), np.random.default_rng(0)
    optimizer = paddle.optimizer.Adam(2e-3, parameters=net.parameters(), weight_decay=1e-4)
    for _ in range(15):
        for batch in np.array_split(order.permutation(len(images)), 30):
            logits = net.head(net.features(1 - paddle.to_tensor(images[batch])))
            nn.functional.cross_entropy(logits, paddle.to_tensor(labels[batch])).backward()
            optimizer.step()
            optimizer.clear_grad()
    net.eval()
    return net


def draw_seven(path: Path) -> None:
    image = Image.new("L", (64, 64), "white")
    pen = ImageDraw.Draw(image)
    pen.line([(15, 5), (48, 5), (38, 32), (26, 63)], fill="black", width=11, joint="curve")
    pen.line([(18, 33), (54, 31)], fill="black", width=9)
    image.save(path)


def main() -> None:
    paddle.seed(0)
    data = load_digits()
    images, labels = (1 - data.images[:, None] / 16).astype("float32"), data.target.astype("int64")
    net = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    predicted = net(paddle.to_tensor(images[-HELD_OUT:])).numpy().argmax(1)
    print(f"accuracy on {HELD_OUT} held-out images: {(predicted == labels[-HELD_OUT:]).mean():.3f}")
    paddle.jit.save(net, str(HERE / "model"), [paddle.static.InputSpec([None, 1, 8, 8], "float32", "image")])
    (HERE / "model.pdiparams.info").unlink(missing_ok=True)

    draw_seven(HERE / "seven.png")
    small = Image.open(HERE / "seven.png").resize((8, 8), Image.Resampling.BILINEAR)
    sample = paddle.to_tensor(np.asarray(small, "float32")[None, None] / 255)
    print("probabilities for seven.png:", net(sample).numpy()[0].tolist())


if __name__ == "__main__":
    main()
