import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import dopa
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


def create(**settings):
    return PrioritizedReplayBuffer(
        num_envs=1, stack_size=1, update_horizon=1, gamma=0.9, max_capacity=40, **settings
    )


@pytest.mark.parametrize(
    ("alpha", "importance_exponent", "beta"),
    [(0.6, 0.4, 0.4), (0.0, 1, 1.0), (2.0, optax.linear_schedule(0.2, 1.0, 4), 0.6)],
)
def test_the_exponents_shape_draws_and_weights(alpha, importance_exponent, beta):
    buffer = create(
        batch_size=5000, priority_exponent=alpha, importance_exponent=importance_exponent
    )
    stream, add, sample = Stream(0, 1), jax.jit(buffer.add), jax.jit(buffer.sample)
    trajectory = stream.trajectory(8)
    state = add(buffer.init(trajectory), trajectory)
    batch = sample(state, jax.random.key(0))
    for _ in range(2):
        state = jax.jit(buffer.set_priorities)(state, batch, batch.slot + 1.0)
    errors = {slot: slot + 1.0 for slot in set(batch.slot.tolist())}
    trajectory = stream.trajectory(8)
    new = 8 + np.flatnonzero(trajectory.is_transition)
    errors |= dict.fromkeys(new.tolist(), max(errors.values()))

    batch = jax.device_get(sample(add(state, trajectory), jax.random.key(1), 2))
    check_frequencies(batch.slot, {slot: error**alpha for slot, error in errors.items()})
    weights = np.array([errors[slot] for slot in batch.slot]) ** (-alpha * beta)
    np.testing.assert_allclose(batch.weight, weights / weights.max(), rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"priority_exponent": -0.1}, "priority_exponent must be a number from 0 to 2"),
        ({"importance_exponent": 1.5}, "importance_exponent must be a number from 0 to 1"),
        ({"importance_exponent": optax.linear_schedule}, r"a schedule with \(\)"),
        ({"importance_exponent": optax.constant_schedule}, r"a schedule with \(\)"),
        ({"importance_exponent": lambda _: 4}, "At update 0, .* from 0 to 1"),
        ({"importance_exponent": lambda update: update / 1000}, "At update 2,.* from 0 to 1"),
    ],
)
def test_a_bad_exponent_is_refused(settings, message):
    with pytest.raises(dopa.DopaError, match=message):
        create(**settings)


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
