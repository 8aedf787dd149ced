import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from dopa.replay import sum_tree
from dopa.replay.prioritized import PrioritizedReplayBuffer
from tests.replay.model import Stream, check_batch


def check_frequencies(drawn, priorities):
    assert set(drawn.tolist()) == priorities.keys()
    counts, weights = (
        [(drawn == key).sum() for key in priorities],
        np.array([*priorities.values()], float),
    )
    assert (
        len(counts) == 1
        or stats.chisquare(counts, weights / weights.sum() * len(drawn)).pvalue > 1e-5
    )


def test_samples_and_weights_match_a_plain_model_through_wrap_around():
    for num_envs, stack_size, horizon, rollout in (1, 1, 1, 4), (1, 4, 3, 1), (3, 4, 5, 2):
        buffer = PrioritizedReplayBuffer(
            num_envs=num_envs,
            stack_size=stack_size,
            update_horizon=horizon,
            gamma=0.9,
            max_capacity=13 * num_envs,
            batch_size=3000,
        )
        state, stream = buffer.init(Stream(0, num_envs).trajectory(rollout)), Stream(1, num_envs)
        add, sample, update = map(jax.jit, (buffer.add, buffer.sample, buffer.set_priorities))
        priorities, largest = {}, 1.0
        for turn in range(40):
            state = add(state, stream.trajectory(rollout))
            expected = stream.transitions(13, stack_size, horizon, 0.9)
            priorities = {number: priorities.get(number, largest) for number in expected}
            batch = jax.device_get(sample(state, jax.random.key(turn)))
            numbers = check_batch(batch, expected)
            check_frequencies(numbers, priorities)
            weights = (
                np.array([priorities[number] / sum(priorities.values()) for number in numbers])
                ** -0.5
            )
            np.testing.assert_allclose(batch.weight, weights / weights.max(), rtol=1e-5)

            new = stream.random.uniform(0.5, 2 + turn / 10, 3).astype(np.float32)
            state = update(state, batch._replace(slot=batch.slot[:3]), new)
            for number in numbers[:3]:
                priorities[number] = float(new[numbers[:3] == number].max())
            largest = max(largest, float(new.max()))


@pytest.mark.exhaustive
def test_after_a_million_updates_a_slot_of_priority_zero_is_never_drawn():
    size, used = 5000, 4000  # the rest stay empty

    def churn(tree, key):
        slots, exponents, keep = jax.random.uniform(key, (3, 100))
        priorities = 10 ** (16 * exponents - 8) * (keep < 0.5)
        return sum_tree.update(tree, (slots * used).astype(int), priorities), None

    keys = jax.random.split(jax.random.key(0), 10_000)
    tree, _ = jax.lax.scan(churn, sum_tree.empty(size), keys)
    sample = jax.jit(lambda tree: sum_tree.sample(tree, keys[0], 200_000))
    assert (sum_tree.get(tree, sample(tree)) > 0).all()

    # What rounding had left of the large priorities would now outweigh these.
    tiny = {17: 1e-9, 2048: 3e-9, 3999: 2e-9}
    priorities = jnp.zeros(used).at[np.array([*tiny])].set(np.array([*tiny.values()]))
    check_frequencies(
        np.array(sample(jax.jit(sum_tree.update)(tree, jnp.arange(used), priorities))), tiny
    )
