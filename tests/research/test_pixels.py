"""SAC from pixels, and its environments."""

import gymnasium
import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces

import dopa
from dopa.envs.pixels import create_pixel_environment
from dopa.labs import pixels
from tests.support.runs import at_step, results, train, train_and_copy

KEY = jax.random.key(0)
SPEC = dopa.EnvSpec(spaces.Box(0, 255, (6, 6), np.uint8), spaces.Box(-1, 1, (2,)))
SCREENS = np.random.default_rng(0).integers(0, 256, (8, 6, 6), np.uint8)


def moved(before, after):
    return any(jax.tree.leaves(jax.tree.map(lambda x, y: (x != y).any(), before, after)))


def test_only_the_critics_loss_trains_the_encoder():
    class WithoutCriticLoss(dopa.PixelSACAgent):
        def critic_losses(self, *arguments):
            return 0 * super().critic_losses(*arguments)[0], None

    dopa.configure(gin_bindings=["CriticNetwork.hidden_units = (8,)"])
    ones, actions = np.ones(8, np.float32), np.zeros((8, 2), np.float32)
    batch = dopa.Batch(SCREENS, None, actions, (), ones, ones, SCREENS[::-1], None, ones, None)
    for kind, trains in (dopa.PixelSACAgent, True), (WithoutCriticLoss, False):
        agent = kind(SPEC, optimizer=optax.sgd(0.1), target_smoothing_coefficient=1.0)
        params = jax.jit(agent.fresh_params)(KEY)
        learner = dopa.Learner(params, agent.init_target(params), agent.optimizer.init(params), 0)
        after, *_ = jax.device_get(jax.jit(agent.update)(learner, batch, KEY))
        assert moved(params["actor_projection"], after.params["actor_projection"])
        assert moved(params["critics"]["encoder"], after.params["critics"]["encoder"]) == trains
        assert not moved(after.params["critics"], after.target_params)


def test_ppos_actor_does_not_train_the_encoder_either():
    network = pixels.PixelActorCriticNetwork(SPEC, 2)
    params = jax.jit(network.init)(KEY, SCREENS)
    gradients = jax.jit(jax.jacrev(lambda p: [x.sum() for x in network.apply(p, SCREENS)]))(params)
    reached = [
        np.any(x["params"]["_Shared_0"]["PixelEncoder_0"]["Conv_0"]["bias"]) for x in gradients
    ]
    assert reached == [False, True]


def test_epsilon_is_the_share_of_uniform_actions():
    shares = {"epsilon_train": 0.2, "epsilon_eval": 0.1, "epsilon_decay_period": 100}
    agent = dopa.PixelSACAgent(SPEC, min_replay_history=10, **shares)
    params = jax.tree.map(np.zeros_like, jax.jit(agent.fresh_params)(KEY))
    params["actor"]["params"]["Dense_1"]["bias"][2:] = -20  # so the actor's own action is 0
    screens, choose = SCREENS.repeat(250, 0), jax.jit(agent.choose, static_argnames="training")
    for steps, training, share in (60, True, 0.6), (500, True, 0.2), (0, False, 0.1):
        action = choose(dopa.Policy(params, None, steps), screens, None, KEY, training=training)
        assert (np.abs(action).max(1) > 1e-6).mean() == pytest.approx(share, abs=0.035)


def test_a_rendered_step_sums_its_repeats_and_stops_at_the_episodes_end():
    dopa.configure(gin_bindings="create_gym_environment.environment_name = 'Pendulum-v1'")
    env = create_pixel_environment(screen_size=20, action_repeat=3)
    plain = gymnasium.make("Pendulum-v1")
    first, _ = env.reset(seed=0)
    plain.reset(seed=0)
    steps = [env.step(np.float32([1])) for _ in range(67)]
    assert [each[3] for each in steps] == [False] * 66 + [True]
    total = sum(plain.step(np.float32([1]))[1] for _ in range(200))
    assert sum(each[1] for each in steps) == pytest.approx(total)
    assert first.shape == (20, 20, 3) and first in env.observation_space
    assert (first != steps[3][0]).any() and env.metadata["protocol"]["action_repeat"] == 3


@pytest.mark.exhaustive
def test_it_resumes_exactly_and_its_policy_loads(tmp_path):
    bindings = "include 'sac_pixels_pendulum.gin'", "Runner.num_iterations = 1"
    bindings += "Runner.training_steps = 40", "Runner.evaluation_steps = 0"
    bindings += "SACAgent.min_replay_history = 10", "ReplayBuffer.batch_size = 4"
    train_and_copy(at_step(25), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    assert results(train(tmp_path / "broken", *bindings)) == results(tmp_path / "unbroken")
    assert -1700 < dopa.load_policy(tmp_path / "broken").evaluate(1)[0] < 0
