import numpy as np
import pytest

from dopa.rl.returns import generalized_advantages, n_step_return, vtrace


@pytest.mark.parametrize(
    ("discounts", "is_transition", "expected"),
    [
        ([1, 1, 1], [1, 1, 1], (1 + 1 + 1, 0.125, 3)),
        ([1, 1, 1], [1, 1, 0], (1 + 1, 0.25, 2)),  # a time limit: gamma squared
        ([1, 1, 1], [1, 0, 1], (1, 0.5, 1)),  # the next episode stays out
        ([1, 0, 1], [1, 1, 0], (1 + 1, 0, 2)),  # a terminal
        ([0, 1, 1], [1, 1, 1], (1, 0, 3)),  # a lost life
    ],
)
def test_n_step_return(discounts, is_transition, expected):
    result = n_step_return(
        rewards=np.array([1.0, 2.0, 4.0]),
        discounts=np.array(discounts, float),
        is_transition=np.array(is_transition, bool),
        gamma=0.5,
    )
    assert tuple(map(float, result)) == expected


def test_advantages_bootstrap_at_a_time_limit_and_stop_at_an_episodes_end():
    # Rows 0-2: an episode cut by a time limit. 3-4: one that terminates. 5-6: unfinished.
    advantages = generalized_advantages(
        values=np.array([1.0, 2.0, 8.0, 3.0, 50.0, 1.0, 4.0]),
        rewards=np.array([1.0, 1.0, 0.0, 5.0, 0.0, 2.0]),
        discounts=0.5 * np.array([1.0, 1.0, 1.0, 0.0, 1.0, 1.0]),
        is_transition=np.array([1, 1, 0, 1, 0, 1], bool),
        lambda_=0.5,
    )
    # Errors: 1 + 1 - 1, 1 + 4 - 2, none, 5 - 3, none, 2 + 2 - 1.
    assert advantages.tolist() == [1 + 0.25 * 3, 3, 0, 2, 0, 3]


def test_advantages_are_the_weighted_mean_of_n_step_advantages():
    random, gamma, lambda_, length = np.random.default_rng(0), 0.9, 0.7, 6
    values, rewards = random.normal(size=length + 1), random.normal(size=length)

    def n_step(n):
        return sum(gamma**k * rewards[k] for k in range(n)) + gamma**n * values[n] - values[0]

    expected = sum((1 - lambda_) * lambda_ ** (n - 1) * n_step(n) for n in range(1, length))
    expected += lambda_ ** (length - 1) * n_step(length)
    advantages = generalized_advantages(
        values=values,
        rewards=rewards,
        discounts=np.full(length, gamma),
        is_transition=np.ones(length, bool),
        lambda_=lambda_,
    )
    assert advantages[0] == pytest.approx(expected, abs=1e-5)


def test_vtrace_by_hand():
    """Errors are 1 + 0.5 * 2 - 1 = 1 and 3 + 0.5 * 4 - 2 = 3; rho is (2, 0.5) and c (1, 0.5)."""
    targets, advantages = vtrace(
        values=np.float32([1, 2, 4]),
        rewards=np.float32([1, 3]),
        discounts=np.float32([0.5, 0.5]),
        is_transition=np.array([True, True]),
        ratios=np.float32([5, 0.5]),
        lambda_=1.0,
        rho_max=2.0,
        c_max=1.0,
    )
    assert targets.tolist() == [1 + 2 * 1 + 0.5 * 1 * 0.5 * 3, 2 + 0.5 * 3]
    assert advantages.tolist() == [2 * (1 + 0.5 * 3.5 - 1), 0.5 * 3]


def random_rollout(seed):
    random = np.random.default_rng(seed)
    return {
        "values": random.normal(size=13),
        "rewards": random.normal(size=12),
        "discounts": 0.9 * (np.arange(12) != 3),  # a terminal, and a time limit after row 7
        "is_transition": ~np.isin(np.arange(12), [4, 8]),
    }, np.exp(random.normal(size=12))


def rows_to_the_episodes_end(first):
    return range(first, min(end for end in (4, 8, 12) if end >= first))


@pytest.mark.parametrize("seed", range(3))
def test_vtrace_is_the_papers_sum_of_products(seed):
    rollout, ratios = random_rollout(seed)
    values, rewards, discounts, _ = rollout.values()
    rho, c = np.minimum(ratios, 1.5), 0.8 * np.minimum(ratios, 1.1)
    errors = rewards + discounts * values[1:] - values[:-1]
    expected = [
        values[s]
        + sum(
            np.prod(discounts[s:t] * c[s:t]) * rho[t] * errors[t]
            for t in rows_to_the_episodes_end(s)
        )
        for s in range(12)
    ]
    targets, _ = vtrace(**rollout, ratios=ratios, lambda_=0.8, rho_max=1.5, c_max=1.1)
    np.testing.assert_allclose(targets, expected, atol=1e-5)


def test_vtrace_on_policy_is_the_n_step_return():
    rollout, _ = random_rollout(0)
    values, rewards, discounts, _ = rollout.values()
    expected = []
    for first in range(12):
        rows = rows_to_the_episodes_end(first)
        total = values[rows.stop]
        for row in reversed(rows):
            total = rewards[row] + discounts[row] * total
        expected.append(total)
    targets, advantages = vtrace(**rollout, ratios=np.ones(12), lambda_=1, rho_max=1, c_max=1)
    np.testing.assert_allclose(targets, expected, atol=1e-5)
    np.testing.assert_allclose(advantages, expected - values[:-1], atol=1e-5)
