"""dopa's updates against the stored numbers of Dopamine, Stable-Baselines3 and SBX."""

import contextlib
import dataclasses
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import dopa
from dopa.agents import c51, optimizers, ppo, rollout_agent, sac
from dopa.replay import buffer, prioritized
from tests.parity import dopa_side, records
from tests.parity.cases import CASES
from tests.support.runs import ROOT, execute
from tests.support.tiers import tiered

VARIANTS = "dqn_huber", "quantile_prioritized", "iqn_double", "crossq_renorm", "a2c_box"


def disagreements(name, **settings):
    record, case = records.fixture(name), CASES[name]
    ours = dopa_side.run(dataclasses.replace(case, settings=case.settings | settings), record.draws)
    return records.beyond_rounding(records.differences(records.thinned(ours), record.results))


@pytest.mark.parametrize("name", tiered(CASES, quick=CASES.keys() - VARIANTS))
def test_the_update_is_the_peers(name):
    assert disagreements(name) == {}


def changing(**changes):
    """Wraps a function so that it gets other keyword arguments."""
    return lambda real: lambda **given: real(**given | {k: f(given[k]) for k, f in changes.items()})


def target_of_the_online_critics(real):
    def critic_losses(agent, critics, learner, batch, key):
        learner = learner._replace(target_params=learner.params["critics"])
        return real(agent, critics, learner, batch, key)

    return critic_losses


def unweighted(real):
    return lambda *arguments: real(*arguments)._replace(weight=1.0)


def gamma_for_gamma_to_the_n(real):
    def n_step_return(**arguments):
        reward, discount, length = real(**arguments)
        return reward, jnp.where(discount > 0, arguments["gamma"], 0), length

    return n_step_return


def time_limits_as_terminals(real):
    def advantages(*, discounts, is_transition, **others):
        goes_on = jnp.concatenate([is_transition[1:], jnp.ones_like(is_transition[:1])])
        return real(discounts=discounts * goes_on, is_transition=is_transition, **others)

    return advantages


def entropy_bonus_too_large(real):
    def next_action(*arguments):
        action, bonus = real(*arguments)
        return action, 1.01 * bonus

    return next_action


def state_left_as_it_was(real):
    @contextlib.contextmanager
    def differentiating(*arguments):
        with real(*arguments):
            yield {}

    return differentiating


# A case, an owner, the name of its function, and what makes a wrong one of that.
MISTAKES = {
    "no_sync": ("dqn", dopa.DQNAgent, "sync_target", lambda _: lambda agent, learner, _: learner),
    "shifted_atoms": (
        "c51",
        c51,
        "project_onto_support",
        lambda real: lambda atoms, *others: real(atoms + 0.01, *others),
    ),
    "unweighted": ("rainbow", prioritized.PrioritizedReplayBuffer, "sample", unweighted),
    "one_gamma": ("rainbow", buffer, "n_step_return", gamma_for_gamma_to_the_n),
    "online_target": ("sac", dopa.SACAgent, "critic_losses", target_of_the_online_critics),
    "bonus": ("tqc", sac.SACAgent, "next_action", entropy_bonus_too_large),
    "no_statistics": ("crossq", optimizers, "differentiating", state_left_as_it_was),
    "no_clipping": ("ppo", ppo, "clipped_surrogate", changing(epsilon=lambda _: 1e9)),
    "time_limit": ("a2c", rollout_agent, "generalized_advantages", time_limits_as_terminals),
}


@pytest.mark.parametrize("mistake", tiered(MISTAKES, quick=["time_limit"]))
def test_a_mistake_in_an_update_shows_in_the_weights(mistake, monkeypatch):
    name, owner, function, spoil = MISTAKES[mistake]
    monkeypatch.setattr(owner, function, spoil(getattr(owner, function)))
    found = disagreements(name)
    assert max(found[x] for x in found if x.startswith("weights/")) > 10 * records.TOLERANCE


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("dqn", "double_dqn", True),
        ("dqn_huber", "loss_type", "mse"),
        ("full_rainbow", "double_dqn", False),
        ("quantile", "kappa", 0.51),
        ("iqn", "kappa", 0.51),
        ("iqn_double", "double_dqn", False),
        ("sac", "target_entropy", -1.1),
        ("spr", "spr_weight", 2.1),
        ("tqc", "dropped_atoms", 1),
        ("ppo", "lambda_", 0.81),
        ("ppo_box", "max_gradient_norm", None),
        ("a2c_box", "entropy_coefficient", 0.051),
    ],
)
def test_a_wrong_setting_shows(name, setting, value):
    assert max(disagreements(name, **{setting: value}).values()) > 10 * records.TOLERANCE


def test_a_missing_array_or_a_nan_is_no_agreement():
    theirs = {"weights/a": np.ones(2), "loss/mean": np.ones(3)}
    with pytest.raises(ValueError, match="loss/mean"):
        records.differences({"weights/a": np.ones(2)}, theirs)
    found = records.differences(theirs | {"weights/a": np.array([1, np.nan])}, theirs)
    assert list(records.beyond_rounding(found)) == ["weights/a"]


def test_the_command_says_how_to_install_the_peers(tmp_path):
    result = execute([sys.executable, "-m", "tests.benchmarks.parity", "--peers", tmp_path], ROOT)
    assert result.returncode == 1 and f"install_peers.sh {tmp_path}" in result.stdout


def test_the_manuals_table_has_every_agent():
    lines = (ROOT / "docs" / "references.md").read_text().splitlines()
    first_cells = " ".join(line.split("|")[1] for line in lines if line.startswith("|"))
    bases = "Agent", "ReplayAgent", "RolloutAgent"
    agents = [name for name in dopa.__all__ if name.endswith("Agent") and name not in bases]
    assert len(agents) > 11 and [name for name in agents if f"`{name}`" not in first_cells] == []
