import numpy as np
import pytest
import torch

from kernbench.timing import gate, timer


def test_the_interval_is_the_textbook_one():
    assert timer.estimate(range(5)) == (2, None, None)
    assert timer.estimate(range(1, 7)) == (3.5, 1, 6)
    assert timer.estimate(range(1, 101)) == (50.5, 40, 61)


@pytest.mark.parametrize("rounds", [6, 15, 40])
def test_the_interval_covers_the_median_of_skewed_noise(rounds):
    estimates = map(timer.estimate, np.random.default_rng(0).lognormal(size=(2000, rounds)).tolist())
    assert np.mean([low <= 1 <= high for _, low, high in estimates]) >= 0.95


@pytest.mark.parametrize(("budget", "rounds"), [(0, 6), (65, 10), (1e6, 20)])
def test_rounds_are_shuffled_and_keep_to_the_budget(budget, rounds, monkeypatch):
    clock, calls = [0.0], []

    def case(seconds):
        def call():
            calls.append(seconds)
            clock[0] += seconds

        return timer.Case(lambda: call)

    monkeypatch.setattr(timer.time, "perf_counter", lambda: clock[0])
    cases = [case(1), case(2), case(3)]
    timer.interleave(cases, torch.device("cpu"), budget)
    orders = [tuple(calls[start : start + 3]) for start in range(3, len(calls), 3)]
    assert len(orders) == rounds and len(set(orders)) > 1 and all(sorted(order) == [1, 2, 3] for order in orders)
    assert cases[1].milliseconds == [2000] * rounds and timer.ratio(cases[2], cases[1]).median == 1.5


@pytest.mark.parametrize(
    ("low", "yardstick", "slower"), [(12.0, 1, False), (12.2, 1, True), (20, 2, False), (25, 2, True), (12, 0.5, False)]
)
def test_the_gate_allows_for_noise_and_for_a_slower_machine(low, yardstick, slower):
    before = {"shape": "8x4", "median_ms": 10, "ci_high_ms": 11, "yardstick_ms": 1}
    now = {"shape": "8x4", "median_ms": low + 1, "ci_low_ms": low, "yardstick_ms": yardstick}
    gate.judge([now], {gate._key(before): before}, gate.parse_tolerance("10%"))
    assert now["slower"] is slower
