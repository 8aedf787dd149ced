import jax
import numpy as np
import pytest

from dopa.agents.actor_critic import Seen
from tests.support.agents import AGENTS
from tests.support.runs import assembled, create_experiment, small, toy


def test_anothers_play_is_weighed_by_its_own_policy():
    """The action is the reward. It is 1 in 80% of the play, and in half of the learner's own."""
    bindings = *small("impala", toy("Counter", length=1, terminates=True)), "Runner.num_envs = 10"
    bindings += "A2CAgent.update_period = 10", "ImpalaAgent.rho_max = 9"
    with assembled(*bindings) as assembly:
        agent, shapes = assembly.agent, assembly.plan.program.acting.trajectory_shapes
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        actions = np.int32([[1] * 8 + [0] * 2])
        trajectory = blank._replace(
            steps=blank.steps._replace(reward=np.float32([0 * actions[0], actions[0]])),
            actions=actions,
            extras=blank.extras._replace(log_prob=np.log(np.where(actions, 0.8, 0.2))),
        )

        @jax.jit
        def metrics_and_prediction(key):
            state = agent.init(key)
            state = state._replace(policy=state.policy._replace(steps=30))
            distribution, value, _ = agent.predict(
                state.policy.params, Seen(np.zeros((1, 1))), None
            )
            return agent.learn(state, trajectory, key)[1], distribution.logits, value

        metrics, logits, value = metrics_and_prediction(jax.random.key(0))
    assert not logits.any() and not value.any()  # no biases yet, and the observation is 0
    rho = 0.5 / 0.8  # of the paying action: 0.8 * rho * 1 is the learner's own value of 0.5
    assert metrics["critic_loss"] == pytest.approx(0.8 * 0.5 * rho**2)
    assert metrics["actor_loss"] == pytest.approx(-0.8 * rho * np.log(0.5))
    assert metrics["policy_lag"] == 30


@pytest.mark.exhaustive
@pytest.mark.parametrize(("overlap", "lag"), [(False, 0), (True, 9 * 4 / 5)])
def test_without_ray_the_lag_is_that_of_overlap(overlap, lag):
    bindings = *AGENTS["impala"].bindings, *toy("Counter", length=99), "Runner.evaluation_steps = 0"
    with assembled(*bindings, f"Runner.overlap_updates = {overlap}") as assembly:
        training = create_experiment(assembly).training
        for _ in range(5 * 9):
            training.advance()
        assert training.take_metrics()["policy_lag"] == pytest.approx(lag)
