"""Replay as plain Python lists, to compare the compiled one with."""

import numpy as np

from dopa.types import Step, Trajectory


class Stream:
    """Random episodes. Each row's observation is a number of its own, from 1 up."""

    def __init__(self, seed, num_envs):
        self.random = np.random.default_rng(seed)
        self.streams = [[] for _ in range(num_envs)]
        self._add_row()

    def trajectory(self, length):
        for _ in range(length):
            self._add_row()

        def column(name, dtype):
            return np.array(
                [[row[name] for row in stream[-length - 1 :]] for stream in self.streams], dtype
            ).T

        number = column("number", np.int32)
        steps = Step(
            {"number": number},
            column("reward", np.float32),
            column("discount", np.float32),
            column("first", bool),
            column("last", bool),
            np.stack([number % 2 == 0, number % 3 == 0], -1),
        )
        return Trajectory(steps, 7 * number[:-1], {"note": -number[:-1]}, None)

    def transitions(self, rows_kept, stack_size, horizon, gamma):
        """All that may be sampled, by the number of the row that each starts from."""
        found = {}
        for stream in self.streams:
            forgotten = max(len(stream) - rows_kept, 0)
            for start in range(forgotten + stack_size - 1 if forgotten else 0, len(stream) - 1):
                if stream[start]["last"]:
                    continue
                end, reward, discount = start, 0.0, 1.0
                while end - start < horizon and end < len(stream) - 1 and not stream[end]["last"]:
                    end += 1
                    reward += discount * stream[end]["reward"]
                    discount *= gamma * stream[end]["discount"]
                stacks = (
                    self._stack(stream, start, stack_size),
                    self._stack(stream, end, stack_size),
                )
                found[stream[start]["number"]] = (*stacks, reward, discount)
        return found

    def _stack(self, stream, index, size):
        frames = [stream[index]["number"]]
        while len(frames) < size and not stream[index]["first"]:
            index -= 1
            frames.insert(0, stream[index]["number"])
        return [0] * (size - len(frames)) + frames

    def _add_row(self):
        for index, stream in enumerate(self.streams):
            first = not stream or stream[-1]["last"]
            stream.append(
                {
                    "number": len(stream) * len(self.streams) + index + 1,
                    "first": first,
                    "last": not first and self.random.random() < 0.25,
                    "reward": 0.0 if first else self.random.normal(),
                    "discount": float(first or self.random.random() < 0.8),
                }
            )


def check_batch(batch, expected):
    """A large batch must hold all the expected transitions and no other. Returns their numbers."""
    stacks, next_stacks = (
        x["number"].reshape(len(batch.action), -1)
        for x in (batch.observation, batch.next_observation)
    )
    numbers = stacks[:, -1]
    assert set(numbers.tolist()) == expected.keys()
    actual = stacks, next_stacks, batch.reward, batch.discount
    for column, wanted in zip(actual, zip(*map(expected.get, numbers), strict=True), strict=True):
        np.testing.assert_allclose(column, wanted, atol=1e-5)
    assert (batch.action == 7 * numbers).all()
    assert (batch.extras["note"] == -numbers).all()
    assert (batch.action_mask[:, 0] == (numbers % 2 == 0)).all()
    assert (batch.next_action_mask[:, 1] == (next_stacks[:, -1] % 3 == 0)).all()
    return numbers
