import numpy as np
import torch

from kernbench.data.augment import DeviceImages
from kernbench.data.images import Split
from kernbench.training.evaluation import accuracy
from tests.helpers import small_step


def test_a_known_accuracy():
    """The network passes on its eight channels. So the label's rank is known, and one image gives NaN."""
    labels = np.array([7, 7, 7, 6, 4, 3, 2, 0, 1, 7])  # ranks 1, 1, 1, 2, 4, 5, 6, 8, 7, and the spoilt one
    pixels = np.tile(np.arange(1, 9, dtype=np.uint8), (10, 1, 1, 1))
    pixels[-1, ..., 0] = 0

    class Channels(torch.nn.Module):
        def forward(self, x):
            assert not self.training
            return (x * x / x).flatten(1)

    step = small_step()[0]
    step.model = Channels()
    images = DeviceImages(Split(pixels, labels), (torch.zeros(8), torch.ones(8)), torch.device("cpu"))
    assert accuracy(step, images, batch_size=4) == (30, 60) and step.model.training
