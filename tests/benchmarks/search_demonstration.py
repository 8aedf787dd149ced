"""Searches for a demonstration: `search_demonstration montezuma|pitfall|multiroom FILE`."""

import collections
import heapq
import sys

import gin

import dopa
from tests.support.players import Script


def search(env, actions, save, restore, place, is_in_the_air=lambda: False):
    """The first path to a reward. Of the states in one `place`, only the first is explored."""
    env.reset(seed=0)
    frontier, seen = collections.deque([(save(), [])]), {place()}
    while True:
        state, path = frontier.popleft()
        for action in actions:
            restore(state)
            longer, has_failed = list(path), False
            while not has_failed and (longer == path or is_in_the_air()):
                _, reward, terminated, _, info = env.step(action)
                longer.append(action)
                has_failed = terminated or info.get("life_lost")
                if reward > 0:
                    return longer
            if not has_failed and place() not in seen:
                seen.add(place())
                frontier.append((save(), longer))


def montezuma(env):
    meanings, ale = env.get_action_meanings(), env.ale
    useful = "UP", "DOWN", "LEFT", "RIGHT", "LEFTFIRE", "RIGHTFIRE", "NOOP"
    room_x_y, jump, fall = [3, 42, 43], 86, 88  # bytes of the game's memory
    return search(
        env,
        [meanings.index(name) for name in useful],
        ale.cloneState,
        ale.restoreState,
        lambda: ale.getRAM()[room_x_y].tobytes(),
        lambda: ale.getRAM()[jump] != 255 or ale.getRAM()[fall] > 0,
    )


def pitfall(env):
    """Rightwards, best first: its hazards come and go, so waiting is a move, at a small cost."""
    ale, meanings = env.ale, env.get_action_meanings()
    run, jump, wait, let_go = map(meanings.index, ("RIGHT", "RIGHTFIRE", "NOOP", "DOWN"))
    moves = [run] * 2, [jump] + [run] * 7, [wait] * 4, [let_go] + [run] * 3
    x, y, ground, width = 97, 105, 32, 140  # two bytes of the game's memory, and pixels
    env.reset(seed=0)
    frontier, seen = [(0.0, [], 0, ale.cloneState())], set()
    while True:
        _, path, screens, state = heapq.heappop(frontier)
        for move in moves:
            ale.restoreState(state)
            before = int(ale.getRAM()[x])
            for count, action in enumerate(move, 1):
                _, reward, _, _, info = env.step(action)
                if reward > 0:
                    return path + move[:count]
                if reward < 0 or info["lives"] < 3 or ale.getRAM()[y] > ground:
                    break
            else:
                longer, (across, height) = path + move, ale.getRAM()[[x, y]].tolist()
                passed = screens + (across < before - width // 2)
                if (place := (passed, across // 2, height // 4, len(longer) // 4)) not in seen:
                    seen.add(place)
                    cost = 0.3 * len(longer) - (passed * width + across)
                    heapq.heappush(frontier, (cost, longer, passed, ale.cloneState()))


def multiroom(env):
    world = env.unwrapped

    def doors():
        return [cell for cell in world.grid.grid if cell and cell.type == "door"]

    def save():
        return *world.agent_pos, world.agent_dir, tuple(door.is_open for door in doors())

    def restore(state):
        world.agent_pos, world.agent_dir, world.step_count = state[:2], state[2], 0
        for door, is_open in zip(doors(), state[3], strict=True):
            door.is_open = is_open

    moves = world.actions
    return search(env, [moves.left, moves.right, moves.forward, moves.toggle], save, restore, save)


TASKS = {
    "montezuma": (montezuma, "ppo_backward_montezuma.gin"),
    "pitfall": (pitfall, "bc_pitfall.gin"),
    "multiroom": (multiroom, "ppo_backward_minigrid.gin"),
}

if __name__ == "__main__":
    find, config = TASKS[sys.argv[1]]
    dopa.configure(config)
    create = gin.get_bindings("dopa.Runner")["create_environment_fn"]
    actions = find(create())
    (score,) = dopa.record_episodes(sys.argv[2], create(), Script(actions), max_steps=len(actions))
    print(f"Return {score} in {len(actions)} steps")
