import hashlib
import json
import os
from pathlib import Path

import pytest

import dopa
from dopa.analysis import own_curves
from dopa.analysis.baselines import reference_scores
from dopa.compat import published_curves
from tests.benchmarks.learning import TARGETS
from tests.support.dopamine import curves, extract, published

MADE_UP = curves({"DQN": [[1, 2, 3], [4, 5]]})


@pytest.fixture
def served(server, monkeypatch):
    """Serves made-up curves as Pong's first file, with their checksum in the catalogue."""
    name = "atari/data/pong.json"
    checksums = published_curves._catalogue()["sha256"]
    monkeypatch.setitem(checksums, name, hashlib.sha256(MADE_UP).hexdigest())
    address = published_curves.address(name).removeprefix("https://")
    server.files[address] = MADE_UP
    return address


@pytest.mark.exhaustive
def test_all_published_files_load_with_nothing_added_or_lost(tmp_path):
    extract(published("google_dopamine/baselines.tar.xz"), tmp_path)
    games, read = published("google_dopamine/games.txt").read_text().split(), 0
    for game in *games, *published_curves.MUJOCO_TASKS:
        table = dopa.load_baselines(game.upper(), tmp_path).query("source != 'dopa'")
        assert set(table.game) == {game} and set(table.metric) == {"train_average_return"}
        assert not table.duplicated(["source", "agent", "run", "iteration"]).any()
        for path, rows in table.groupby("path"):
            records = [
                (r["Agent"], r["Iteration"], r["Value"]) for r in json.loads(Path(path).read_text())
            ]
            columns = (rows[name].tolist() for name in ("agent", "iteration", "value"))
            assert sorted(zip(*columns, strict=True)) == sorted(records)
            read += 1
    assert read == 185
    assert table.env_steps.max() == 3_191_000 and set(table.source) == {"mujoco"}
    ragged = dopa.load_baselines("montezuma_revenge", tmp_path, sources="cnn")
    runs = ragged[ragged.agent == "QR-DQN"].groupby("iteration").size()
    assert (runs[55], runs[56]) == (5, 4)
    assert len(reference_scores().keys() & {game.lower() for game in games}) == 55


def test_the_benchmarks_configs_have_curves_that_need_no_download(server):
    tables = [dopa.load_baselines(game, sources="dopa") for game in own_curves.games()]
    assert {agent for table in tables for agent in table.agent} == TARGETS.keys()
    table = dopa.load_baselines("CartPole-v1")
    assert set(table.source) == {"dopa"} and not server.requests
    assert table.equals(dopa.load_baselines("cartpole"))
    for path, rows in table.query("metric == 'eval_average_return'").groupby("path"):
        for run in json.loads(Path(path).read_text())["runs"]:
            assert rows.value[rows.run == run["seed"]].tolist() == run["eval_average_return"]
            assert f"{rows.agent.iloc[0]}.gin" in run["command"] and len(run["commit"]) >= 7


def test_a_download_is_checked_and_cached(server, served):
    server.files[served] = MADE_UP[:-1] + b" ]"
    with pytest.raises(dopa.DopaError, match="another checksum"):
        dopa.load_baselines("Pong", sources="legacy")
    assert not list(Path(os.environ["DOPA_CACHE_DIR"]).rglob("*.json"))
    server.files[served] = MADE_UP
    for _ in range(2):
        table = dopa.load_baselines("ALE/Pong-v5", sources="legacy")
    assert len(server.requests) == 2
    assert table[["run", "iteration", "env_steps", "value"]].to_numpy().tolist() == [
        [1, 0, 250_000, 1],
        [1, 1, 500_000, 2],
        [1, 2, 750_000, 3],
        [2, 0, 250_000, 4],
        [2, 1, 500_000, 5],
    ]


def test_offline_it_says_what_to_download_and_where_to_put_it(served, tmp_path, monkeypatch):
    with pytest.raises(dopa.DopaError, match=r"(?s)DOPA_BASELINES_DIR.*https://.*pong_Impala.json"):
        dopa.load_baselines("Pong", sources="impala")
    with pytest.warns(match="Only dopa's own curves are here. Could not download"):
        assert set(dopa.load_baselines("Hopper-v5").source) == {"dopa"}
    monkeypatch.setenv("DOPA_BASELINES_DIR", str(tmp_path))
    with pytest.raises(dopa.DopaError, match=r"(?s)lacks these files.*pong.json"):
        dopa.load_baselines("Pong")
    (tmp_path / "deep" / "down").mkdir(parents=True)
    (tmp_path / "deep" / "down" / "pong.json").write_bytes(MADE_UP)
    with pytest.warns(match=r"(?s)left out.*pong_CNN.json"):
        assert set(dopa.load_baselines("Pong").source) == {"dopa", "legacy"}
    (tmp_path / "deep" / "down" / "pong.json").write_bytes(MADE_UP[:50])
    with pytest.warns(match="differs"), pytest.raises(dopa.DopaError, match="not a whole file"):
        dopa.load_baselines("Pong", sources="legacy")


@pytest.mark.parametrize(
    ("game", "message"),
    [("Pongg", "Did you mean 'Pong'"), ("Hoper", "'Hopper'"), ("Tetris", "not one of the 60")],
)
def test_a_game_without_curves(game, message):
    with pytest.raises(dopa.DopaError, match=message):
        dopa.load_baselines(game)
