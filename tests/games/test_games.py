import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.games.opponents import TicTacToeMinimax, _move_values
from dopa.games.self_play import SelfPlay
from dopa.video.pictures import picture_taker
from tests.support.players import Script
from tests.support.runs import assembled, create_experiment, small, train

GAME = [
    "Runner.create_environment_fn = @create_two_player_environment",
    "create_two_player_environment.game = 'tictactoe_v3'",
]


def tictactoe(**settings):
    return dopa.create_two_player_environment("classic/tictactoe-v3", **settings)


def play(env, player, seed):
    observation, _ = env.reset(seed=seed)
    player.reset(seed)
    rewards, is_over = [], False
    while not is_over:
        action = player.act(observation, observation["action_mask"])
        observation, reward, is_over, _, _ = env.step(action)
        rewards.append(reward)
    return rewards


@pytest.mark.parametrize(
    ("seat", "own", "other", "rewards"),
    [
        (0, [0, 1, 2], [3, 4], [0, 0, 1]),
        (0, [0, 1, 8], [3, 4, 5], [0, 0, -1]),
        (1, [3, 4], [0, 1, 2], [0, -1]),
        (1, [3, 4, 5], [0, 1, 8], [0, 0, 1]),
        (1, [4, 1, 6, 5], [0, 2, 7, 3, 8], [0, 0, 0, 0]),
    ],
)
def test_either_seat_gets_its_own_result(seat, own, other, rewards):
    assert play(tictactoe(opponent=lambda: Script(other), seat=seat), Script(own), 0) == rewards


def test_seats_and_opponents_moves_follow_from_the_seed():
    env = tictactoe()
    masks = [tuple(env.reset(seed=seed)[0]["action_mask"]) for seed in [*range(40)] * 2]
    assert masks[:40] == masks[40:] and len(set(masks)) > 5
    assert 10 < masks[:40].count((1,) * 9) < 30


def test_a_game_can_be_filmed():
    env = tictactoe(seat=0)
    take_picture, _ = picture_taker(env), env.reset(seed=0)
    empty, _ = take_picture(), env.step(4)
    assert (take_picture() != empty).any()


def test_minimax_knows_the_openings_and_always_draws_with_itself():
    assert _move_values(frozenset(), frozenset()) == (0,) * 9
    assert _move_values(frozenset(), frozenset([0])) == (-2, -1, -1, -1, 0, -1, -1, -1, -1)
    assert _move_values(frozenset(), frozenset([4])) == (0, -1, 0, -1, -2, -1, 0, -1, 0)
    perfect = TicTacToeMinimax(spaces.Discrete(9))
    mirror, weak = tictactoe(opponent=TicTacToeMinimax), tictactoe()
    assert {sum(play(mirror, perfect, seed)) for seed in range(20)} == {0}
    assert {sum(play(weak, perfect, seed)) for seed in range(40)} == {0, 1}


def test_mistakes_are_explained():
    for own, other, message in ([0, 0], [1], "agent chose 0"), ([0], [0], "opponent chose 0"):
        with pytest.raises(dopa.DopaError, match=f"{message}, which is not legal"):
            play(tictactoe(opponent=lambda moves=other: Script(moves), seat=0), Script(own), 0)
    for game, settings, message in [
        ("classic/tictacto-v3", {}, "Did you mean 'classic/tictactoe-v3'"),
        ("tictactoe_v3", {"size": 4}, "no parameter 'size'"),
        ("tictactoe_v3", {"opponent": dict}, "Give it the methods"),
        (dict, {}, "not a PettingZoo AECEnv"),
    ]:
        with pytest.raises(dopa.DopaError, match=message):
            dopa.create_two_player_environment(game, **settings)
    with (
        pytest.raises(dopa.DopaError, match="SelfPlay needs"),
        assembled(*small(), "Runner.curriculum = @SelfPlay"),
    ):
        pass


def test_the_pool_keeps_the_newest_policies_and_those_still_playing():
    class AgentView:
        steps = 0

        def snapshot(self):
            return self.steps

        def revive(self, snapshot):
            return None

    student, random = AgentView(), np.random.default_rng(0)
    spec = dopa.EnvSpec(None, None, create_environment=tictactoe)
    league = SelfPlay(spec, student, snapshot_period=10, pool_size=2, latest_share=0.5)
    league.choose(1, random)
    for student.steps in range(45):
        league.choose(0, random)
    assert league.get_state()["pool"] == [30, 40] and 0 in league.get_state()["snapshots"]
    met = [league.choose(0, random) or league.get_state()["playing"][0] for _ in range(400)]
    assert met.count(40) / 400 == pytest.approx(0.75, abs=0.06)


def test_a_past_self_plays_as_the_saved_policy_does(tmp_path):
    bindings = *small("dqn", GAME), "DQNAgent.epsilon_eval = 0", "Runner.evaluation_steps = 0"
    run = train(tmp_path, *bindings)
    saved = "create_two_player_environment.opponent = @PolicyOpponent"
    dopa.configure(gin_bindings=[saved, f"PolicyOpponent.checkpoint = {str(run)!r}"])
    against_saved = tictactoe(seat=1)
    mirror = "Runner.curriculum = @SelfPlay", "SelfPlay.epsilon = 0", "SelfPlay.opening_moves = 0"
    with assembled(*bindings, *mirror, f"Runner.initial_policy = {str(run)!r}") as assembly:
        options = create_experiment(assembly).training._curriculum._curriculum.start(0).options
        envs = against_saved, tictactoe(seat=1, opponent=lambda: Script([]))
        boards = [envs[0].reset(seed=0)[0], envs[1].reset(seed=0, options=options)[0]]
        for _ in range(2):
            boards = [
                x.step(y["action_mask"].argmax())[0] for x, y in zip(envs, boards, strict=True)
            ]
            np.testing.assert_array_equal(*(board["observation"] for board in boards))
