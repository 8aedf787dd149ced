"""Translating a Dopamine agent's settings, with its optimiser."""

from dopa.compat import gin_names
from dopa.compat.gin_labs import translate_lab
from dopa.compat.gin_networks import (
    translate_ppo_network,
    translate_q_network,
    translate_sac_networks,
)
from dopa.compat.gin_settings import Settings, bare_name
from dopa.config.parameters import Count, Fraction
from dopa.config.statements import Binding, Reference


def translate_agent(
    settings: Settings, theirs: str, ours: str, lines: list[Binding], is_atari: bool
) -> None:
    """`theirs` and `ours` are the agent's class in Dopamine and in dopa, which `lines` chose."""
    settings.put("Runner", lines, create_agent_fn=Reference(f"dopa.{ours}"))
    for group in gin_names.SAME_NAME[ours]:
        for owner, parameters in group.items():
            settings.copy(theirs, owner, parameters)
    if ours != "PPOAgent":
        settings.copy("ReplayBuffer", "ReplayBuffer", "max_capacity batch_size compress")
        _fit_default_warm_up(settings, theirs, "SACAgent" if ours == "SACAgent" else "DQNAgent")
    if ours == "PPOAgent":
        settings.put("PPOAgent", [], greedy_eval=False)
        if settings.find(theirs, "stack_size"):
            settings.copy(theirs, "PPOAgent", "stack_size")
        translate_ppo_network(settings, is_atari)
    elif ours == "SACAgent":
        _sac(settings)
    else:
        _value_agent(settings, theirs, ours)
    _optimizer(settings, theirs, ours if ours in ("PPOAgent", "SACAgent") else "DQNAgent")
    translate_lab(settings, theirs)


def _fit_default_warm_up(settings: Settings, theirs: str, ours: str) -> None:
    """Dopamine plays on and overwrites a full replay, where dopa refuses so long a warm-up."""
    capacity = settings.get("ReplayBuffer", "max_capacity", Count)
    warm_up = settings.get(theirs, "min_replay_history")
    if not settings.find(theirs, "min_replay_history") and warm_up > capacity:
        lines = settings.lines("ReplayBuffer", "max_capacity")
        settings.put(ours, lines, min_replay_history=capacity)
        settings.differences.append(
            f"Learning starts when the replay is full, at step {capacity:,}. Dopamine's default "
            f"min_replay_history would wait until step {warm_up:,}."
        )


def _value_agent(settings: Settings, theirs: str, ours: str) -> None:
    schedules = "linearly_decaying_epsilon", "identity_epsilon", "zero_epsilon"
    schedule = settings.choose(theirs, "epsilon_fn", schedules)
    if schedule == "linearly_decaying_epsilon":
        settings.copy(theirs, "DQNAgent", "epsilon_decay_period")
    elif schedule == "identity_epsilon":
        epsilon = settings.get(theirs, "epsilon_train", Fraction)
        _fix_epsilon(settings, settings.lines(theirs, "epsilon_train epsilon_fn"), epsilon)
    else:
        _fix_epsilon(settings, settings.lines(theirs, "epsilon_fn"), 0.0)
    if device := settings.get(theirs, "tf_device", str):  # Dopamine, too, runs without its GPU
        lines = settings.lines(theirs, "tf_device")
        settings.put("Runner", lines, device="cpu" if "cpu" in device.lower() else "auto")
    scheme = ours == "ImplicitQuantileAgent" and settings.find(theirs, "replay_scheme")
    if scheme and scheme.value != "uniform":
        settings.differences.append("IQN samples uniformly, as Dopamine's does whatever is bound.")
    if ours == "FullRainbowAgent":
        _full_rainbow(settings, theirs)
    translate_q_network(settings, theirs, ours)


def _fix_epsilon(settings: Settings, lines: list[Binding], epsilon: float) -> None:
    settings.put(
        "DQNAgent", lines, epsilon_start=epsilon, epsilon_train=epsilon, epsilon_decay_period=0
    )


def _full_rainbow(settings: Settings, theirs: str) -> None:
    updates = settings.get(theirs, "num_updates_per_train_step", Count)
    lines = settings.lines(theirs, "num_updates_per_train_step")
    settings.put("DQNAgent", lines, updates_per_period=updates)
    if settings.get(theirs, "distributional", bool):
        settings.copy(theirs, "C51Agent", "num_atoms vmin vmax")
        settings.copy(theirs, "FullRainbowAgent", "noisy dueling")
        return
    lines = settings.lines(theirs, "distributional mse_loss")
    settings.put("Runner", lines, create_agent_fn=Reference("dopa.DQNAgent"))
    settings.put(
        "DQNAgent", lines, loss_type="mse" if settings.get(theirs, "mse_loss") else "huber"
    )
    settings.copy(theirs, "QNetwork", "noisy dueling")
    if settings.get(theirs, "noisy"):
        _fix_epsilon(settings, settings.lines(theirs, "noisy"), 0.0)
    if settings.get(theirs, "num_atoms") != 1:
        settings.differences.append("A Q-value is one output, where Dopamine sums num_atoms.")


def _sac(settings: Settings) -> None:
    settings.choose("SACAgent", "target_update_type", ["soft"])
    settings.put("SACAgent", [], target_entropy_per_dimension=-0.5)
    translate_sac_networks(settings)


def _optimizer(settings: Settings, theirs: str, ours: str) -> None:
    bound, fixed = settings.get(theirs, "optimizer"), None
    lines = settings.lines(theirs, "optimizer")
    if isinstance(bare_name(bound), Reference | list):  # optax's own
        settings.put(ours, lines, optimizer=bound)
        return
    if bound is None and theirs in gin_names.DEFAULT_OPTIMIZERS:
        kind, fixed = gin_names.DEFAULT_OPTIMIZERS[theirs]
    else:
        kind = settings.choose(theirs, "optimizer", gin_names.OPTIMIZERS)
    source = kind if kind in gin_names.OWNERS else "create_optimizer"

    def read(parameter: str) -> object:
        if fixed:  # Dopamine made this optimiser before it read any binding
            return (gin_names.OWNERS[source].defaults | fixed)[parameter]
        is_switch = parameter in ("centered", "use_nesterov")
        return settings.get(source, parameter, bool if is_switch else float)

    def lines_of(parameters: str) -> list[Binding]:
        return [] if fixed else settings.lines(source, parameters)

    name, parameters, constants = gin_names.OPTIMIZERS[kind]
    for required in "learning_rate", *parameters.values():
        if read(required) is None:
            raise settings.refusal(theirs, "optimizer", f"Bind tf.train.{kind}.{required}.")
    rate = read("learning_rate")
    if source == "create_optimizer" and settings.get(source, "anneal_learning_rate", bool):
        updates = settings.get(source, "anneal_steps", Count)
        schedule = {"init_value": rate, "end_value": 0.0, "transition_steps": updates}
        settings.put("optax.linear_schedule", lines_of("learning_rate anneal_steps"), **schedule)
        rate = Reference("optax.linear_schedule", evaluate=True)
    settings.put(f"optax.{name}", lines_of("learning_rate"), learning_rate=rate)
    for parameter, their_name in parameters.items():
        settings.put(f"optax.{name}", lines_of(their_name), **{parameter: read(their_name)})
    settings.put(f"optax.{name}", lines, **constants)
    settings.put(ours, lines, optimizer=Reference(f"optax.{name}", evaluate=True))
