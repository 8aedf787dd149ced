"""Atari games under the protocol of Machado et al. (2018), as Dopamine runs them."""

import math
from typing import Any, Literal

import ale_py
import gymnasium
import numpy as np
from ale_py import roms
from gymnasium import spaces

from dopa.config.parameters import Count, Fraction, Natural, configurable
from dopa.envs.atari_names import display_name, find_rom
from dopa.envs.resizing import Resizer
from dopa.errors import DopaError

_STICKY_PROBABILITY = 0.25
_LARGEST = 4096
_NOOP = ale_py.Action.NOOP.value


@configurable
def create_atari_environment(
    game_name: str | None = None,
    sticky_actions: bool = True,
    *,
    observation_type: Literal["pixels", "ram"] = "pixels",
    frame_skip: Count = 4,
    screen_size: Count = 84,
    terminal_on_life_loss: bool = False,
    max_noops: Natural = 0,
    max_episode_steps: Count = 27_000,
    mode: Natural | None = None,
    difficulty: Natural = 0,
    full_action_space: bool = False,
    continuous_action_threshold: Fraction | None = None,
) -> gymnasium.Env:
    """An Atari game with unclipped rewards.

    Args:
        game_name: 'Pong', 'space_invaders' or 'ALE/Pong-v5'.
        sticky_actions: Each frame repeats the previous frame's action with probability 0.25.
        observation_type: One grey frame, the maximum of the last two; or the 128 bytes of RAM.
        frame_skip: Frames for each step.
        screen_size: The side of a frame after resizing.
        terminal_on_life_loss: A lost life cuts the bootstrap. The game and its score go on.
        max_noops: An episode starts after 1 to this many frames of no action.
        max_episode_steps: Longer episodes are truncated.
        mode: One of the game's variants, as ALE numbers them. By default its first.
        difficulty: The console's difficulty switches, as ALE numbers them.
        full_action_space: All 18 actions, in place of those that the game uses.
        continuous_action_threshold: Makes an action the joystick's radius and angle, and the
            pressure on its button (CALE; Farebrother and Castro, 2024). A direction or the button
            counts beyond this, usually 0.5. The radius also sets a paddle's speed.
    """
    if game_name is None:
        raise DopaError("No game is chosen. Bind create_atari_environment.game_name = 'Pong'.")
    sizes = {"screen_size": screen_size, "frame_skip": frame_skip, "max_noops": max_noops}
    for name, size in sizes.items():
        if size > _LARGEST:
            raise DopaError(
                f"create_atari_environment.{name} is {size:,}. Lower it to {_LARGEST:,} or less."
            )
    return AtariEnv(
        find_rom(game_name),
        sticky_probability=_STICKY_PROBABILITY if sticky_actions else 0.0,
        screen_size=screen_size if observation_type == "pixels" else None,
        frame_skip=frame_skip,
        terminal_on_life_loss=terminal_on_life_loss,
        max_noops=max_noops,
        max_episode_steps=max_episode_steps,
        mode=mode,
        difficulty=difficulty,
        full_action_space=full_action_space,
        continuous_action_threshold=continuous_action_threshold,
    )


class AtariEnv(gymnasium.Env):
    """An episode depends on its seed and actions alone, not on the episodes before it.

    Its state is the list of the episode's frame actions, which `set_state` plays again. ALE's own
    snapshots are not exact: they leave out the previous action and the screen, and Qbert's and
    Tetris's memory goes astray after one is restored.
    """

    def __init__(
        self,
        rom: str,
        *,
        sticky_probability: float,
        screen_size: int | None,
        frame_skip: int,
        terminal_on_life_loss: bool,
        max_noops: int,
        max_episode_steps: int,
        mode: int | None = None,
        difficulty: int = 0,
        full_action_space: bool = False,
        continuous_action_threshold: float | None = None,
    ) -> None:
        self._threshold = threshold = continuous_action_threshold
        self._sticky_probability = sticky_probability
        self._screen_size = screen_size
        self._frame_skip = frame_skip
        self._terminal_on_life_loss = terminal_on_life_loss
        self._max_noops = max_noops
        self._max_episode_steps = max_episode_steps

        path = str(roms.get_rom_path(rom))
        if ale_py.ALEInterface.isSupportedROM(path) is None:  # loading it would end the process
            raise DopaError(f"ALE cannot play {display_name(rom)} with one player. Choose another.")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setInt("random_seed", 1)  # reseeding reloads the game; `reset` seeds this class
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.loadROM(path)
        variant = self._choose_variant(display_name(rom), mode, difficulty)
        self._power_on = self.ale.cloneState(include_rng=True)
        actions = (
            self.ale.getLegalActionSet() if full_action_space else self.ale.getMinimalActionSet()
        )
        self._actions = [action.value for action in actions]
        self._frames = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._played = bytearray()  # the action of each frame since the reset
        self._strengths: list[float] = []  # and how fast it moved a paddle
        self._steps = 0

        self._resize = Resizer(self.ale.getScreenDims(), (screen_size or 1,) * 2)
        shape = (screen_size, screen_size) if screen_size else (self.ale.getRAMSize(),)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.action_space = (
            spaces.Discrete(len(self._actions))
            if threshold is None
            else spaces.Box(*np.array([[0, -np.pi, 0], [1, np.pi, 1]], np.float32))
        )
        self.render_mode = "rgb_array"
        self.metadata = {
            "name": display_name(rom),
            "stack_size": 4 if screen_size else 1,
            "protocol": {
                "sticky_action_probability": sticky_probability,
                "frame_skip": frame_skip,
                "terminal_on_life_loss": terminal_on_life_loss,
                "max_noops": max_noops,
                "max_episode_steps": max_episode_steps,
                **variant,
                **({"full_action_space": True} if full_action_space else {}),
                **({} if threshold is None else {"continuous_action_threshold": threshold}),
            },
            "render_modes": ["rgb_array"],
            "render_fps": 60 / frame_skip,
        }

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        noops = self.np_random.integers(self._max_noops) + 1 if self._max_noops else 0
        self._restart(bytes([_NOOP] * noops), steps=0)
        return self._observe(has_earlier_frame=False), {"lives": self.ale.lives()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, lives_before = self.ale, self.ale.lives()
        reward, has_earlier_frame, chosen = 0, False, self._decode(action)
        for frame, draw in enumerate(self.np_random.random(self._frame_skip).tolist()):
            if frame > 0 and frame == self._frame_skip - 1 and self._screen_size:
                ale.getScreenGrayscale(self._frames[0])
                has_earlier_frame = True
            previous = (self._played[-1], self._strengths[-1]) if self._played else (_NOOP, 1.0)
            reward += self._play(*(previous if draw < self._sticky_probability else chosen))
            if terminated := ale.game_over(with_truncation=False):
                break
        self._steps += 1
        lives = ale.lives()
        info = {"lives": lives, "life_lost": self._terminal_on_life_loss and lives < lives_before}
        truncated = self._steps >= self._max_episode_steps
        return self._observe(has_earlier_frame), float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        return [ale_py.Action(action).name for action in self._actions]

    def get_state(self) -> dict[str, Any]:
        return {
            "played": bytes(self._played),
            "steps": self._steps,
            "random": self.np_random.bit_generator.state,
            "memory": self.ale.getRAM().tobytes(),
            **({} if self._threshold is None else {"strengths": list(self._strengths)}),
        }

    def set_state(self, state: dict[str, Any]) -> bool:
        """Returns whether the game's memory came out as it was."""
        self._restart(state["played"], state["steps"], state.get("strengths"))
        self.np_random.bit_generator.state = state["random"]
        return self.ale.getRAM().tobytes() == state["memory"]

    def _choose_variant(self, game: str, mode: int | None, difficulty: int) -> dict[str, int]:
        """Returns what differs from the usual game, whose protocol thus equals the baselines'."""
        ale, variant = self.ale, {}
        for name, wanted, known, choose in (
            ("mode", mode, ale.getAvailableModes(), ale.setMode),
            ("difficulty", difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
        ):
            if wanted is not None and wanted not in known:
                raise DopaError(
                    f"{game} has no {name} {wanted}. Bind create_atari_environment.{name} to one "
                    f"of {', '.join(map(str, known))}."
                )
            if wanted is not None and wanted != known[0]:
                choose(wanted)
                variant[name] = wanted
        return variant

    def _decode(self, action: Any) -> tuple[int, float]:
        """One of ALE's actions, and its strength."""
        if (threshold := self._threshold) is None:
            return self._actions[action], 1.0
        radius, angle, fire = map(float, action)
        x, y = radius * math.cos(angle), radius * math.sin(angle)
        pressures = {"UP": y, "DOWN": -y, "RIGHT": x, "LEFT": -x, "FIRE": fire}
        name = "".join(part for part, pressure in pressures.items() if pressure > threshold)
        return getattr(ale_py.Action, name or "NOOP").value, radius

    def _play(self, action: int, strength: float) -> int:
        self._played.append(action)
        self._strengths.append(strength)
        return self.ale.act(action, strength)

    def _restart(self, played: bytes, steps: int, strengths: list[float] | None = None) -> None:
        self.ale.restoreState(self._power_on)
        self.ale.reset_game()
        self._played, self._strengths, self._steps = bytearray(), [], steps
        for action, strength in zip(played, strengths or [1.0] * len(played), strict=True):
            self._play(action, strength)

    def _observe(self, has_earlier_frame: bool) -> np.ndarray:
        if self._screen_size is None:
            return self.ale.getRAM()
        earlier, latest = self._frames
        self.ale.getScreenGrayscale(latest)
        if has_earlier_frame:  # games draw some objects on every other frame
            np.maximum(earlier, latest, out=latest)
        return self._resize(latest)
