import itertools

import numpy as np
import pytest

from kernbench.data.images import from_arrays

LABELS = np.random.RandomState(0).permutation(np.repeat(np.arange(4), [200, 150, 47, 3]))
PIXELS = np.stack(np.divmod(np.arange(400), 256), 1).astype(np.uint8)[:, :, None]  # each image holds its number
DATA = from_arrays(PIXELS, LABELS, PIXELS[:40], LABELS[:40])


def numbers(split):
    return np.asarray(split.images)[:, :, 0, 0] @ [256, 1]


@pytest.mark.parametrize(
    ("share", "counts"), [(1, [200, 150, 47, 3]), (0.5, [100, 75, 24, 2]), (0.1, [20, 15, 5, 1]), (1e-4, [1] * 4)]
)
def test_each_class_keeps_its_share_and_at_least_one(share, counts):
    part = DATA.with_train_fraction(share, 0)
    assert np.bincount(part.train.labels).tolist() == counts and part.test is DATA.test
    assert np.array_equal(LABELS[numbers(part.train)], part.train.labels)


def test_smaller_shares_lie_within_larger_ones():
    kept = [set(numbers(DATA.with_train_fraction(share, 7).train)) for share in (0.01, 0.1, 0.3, 0.9)]
    assert all(small < large for small, large in itertools.pairwise(kept))


@pytest.mark.parametrize(("share", "wrong"), [(0, 0), (0.07, 28), (0.2, 80), (1, 400)])
def test_exactly_that_share_of_the_training_labels_is_wrong(share, wrong):
    noisy = DATA.with_label_noise(share, 0)
    assert (noisy.train.labels != LABELS).sum() == wrong and noisy.test is DATA.test
    assert np.array_equal(DATA.train.labels, LABELS) and noisy.train.images is DATA.train.images


def test_every_other_class_is_as_likely():
    counts = np.bincount(DATA.with_label_noise(1, 0).train.labels[LABELS == 0])
    assert counts[0] == 0 and len(counts) == 4 and counts[1:].min() > 50


@pytest.mark.parametrize("regime", [DATA.with_train_fraction, DATA.with_label_noise])
def test_the_seed_fixes_the_choice(regime):
    first, again, other = (regime(0.3, seed).digest for seed in (2**32 - 1, 2**32 - 1, 0))
    assert first == again != other


def test_validation_images_stay_whole_clean_and_apart():
    part = DATA.held_out(0.2).with_train_fraction(0.5, 0).with_label_noise(0.5, 0)
    assert len(part.test.labels) == 80 and np.array_equal(LABELS[numbers(part.test)], part.test.labels)
    assert part.leaked == 0 and (LABELS[numbers(part.train)] != part.train.labels).sum() == 80
