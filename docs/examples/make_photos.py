"""Write photos/, a stand-in for your own: 800 handwritten digits as JPEGs of mixed sizes, a folder for each class."""

import random
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

digits, sizes = load_digits(), random.Random(0)
Path("photos").mkdir()  # which fails if you have such a folder already
for number, (pixels, label) in enumerate(zip(digits.images[:800], digits.target, strict=False)):
    path = Path("photos", str(label), f"{number:04}.jpg")
    path.parent.mkdir(exist_ok=True)
    image = Image.fromarray((pixels * 255 / 16).astype("uint8")).convert("RGB")
    image.resize((sizes.randint(160, 240), sizes.randint(160, 240))).save(path)
