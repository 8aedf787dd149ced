import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import dopa
from dopa import evaluate
from dopa.compat.checkpoints import read_any_policy
from dopa.compat.pickles import read_pickle
from tests.support.dopamine import BUCKET, FIXTURES, expected, unpack
from tests.support.runs import train
from tests.support.tiers import tiered

AGENTS = {
    "dqn": "DQNAgent",
    "c51": "C51Agent",
    "full_rainbow": "FullRainbowAgent",
    "rainbow": "C51Agent",
    "iqn": "ImplicitQuantileAgent",
    "implicit_quantile": "ImplicitQuantileAgent",
    "quantile": "QuantileAgent",
}
DATA = "tf_ckpt-199.data-00000-of-00001"


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    return unpack("tf_slim_dqn", tmp_path_factory.mktemp("tensorflow"))


@pytest.fixture(scope="module")
def jax_file(tmp_path_factory):
    return unpack("jax_2020_dqn", tmp_path_factory.mktemp("jax")) / "ckpt.199"


def linked(source, folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        os.link(source / name, folder / name)
    return folder


ERAS = [path.parent.name for path in sorted(FIXTURES.glob("*/expected.npz"))]
QUICK = [name for name in ERAS if name.endswith(("dqn", "iqn", "full_rainbow"))]


@pytest.mark.parametrize("name", tiered(ERAS, QUICK))
def test_every_era_gives_the_original_networks_q_values(name, tmp_path):
    policy, reference = dopa.load_policy(unpack(name, tmp_path)), expected(name)
    shutil.rmtree(tmp_path)
    assert type(policy._agent).__name__ == next(v for k, v in AGENTS.items() if name.endswith(k))
    assert policy.spec.num_actions == 6
    q_values = policy.q_values(reference["states"], taus=reference.get("taus"))
    np.testing.assert_allclose(q_values, reference["q_online"], atol=1e-4, rtol=0)


def test_any_part_of_a_checkpoint_leads_to_it(tensorflow, jax_file, tmp_path):
    run = linked(tensorflow, tmp_path / "checkpoints", DATA, "tf_ckpt-199.index")
    (run / "ckpt.199").write_bytes(pickle.dumps({"training_steps": 5}))
    (run / "tf_ckpt-200.index").write_bytes(b"torn")
    for name in "checkpoint", "sentinel_checkpoint_complete.199", "tf_ckpt-199.meta":
        (run / name).touch()
    parts = [path for path in run.iterdir() if "200" not in path.name]
    for path in tmp_path, run, run / "tf_ckpt-199", *parts:
        assert read_any_policy(path).folder == run / "tf_ckpt-199"
    os.link(jax_file, renamed := tmp_path / "ckpt (1).199")
    assert read_any_policy(renamed).spec.num_actions == 6
    assert read_any_policy(jax_file.parent).folder == jax_file


def test_a_snappy_index(tensorflow, tmp_path):
    os.link(tensorflow / "snappy_variant.index", linked(tensorflow, tmp_path, DATA) / "x.index")
    (tmp_path / DATA).rename(tmp_path / "x.data-00000-of-00001")
    np.testing.assert_equal(
        read_any_policy(tmp_path / "x").weights, read_any_policy(tensorflow).weights
    )


def test_what_is_missing_or_foreign_is_named(tensorflow, jax_file, tmp_path):
    with pytest.raises(dopa.DopaError, match=f"{DATA} is missing"):
        dopa.load_policy(linked(tensorflow, tmp_path / "a", "tf_ckpt-199.index"))
    with pytest.raises(dopa.DopaError, match=r"tf_ckpt-199\.index is missing"):
        dopa.load_policy(linked(tensorflow, tmp_path / "b", DATA) / DATA)
    params = read_pickle(jax_file)["online_params"]
    odd_head = {"kernel": np.zeros((512, 6 * 101), np.float32), "bias": np.zeros(606, np.float32)}
    for bundle, message in [
        ({"state": np.zeros(3)}, "holds no Q-network.*tf_ckpt-N.index"),
        ({"online_params": {"Dense_0": params["Dense_4"]}}, r"kernels are \[\(512, 6\)\]"),
        ({"online_params": params | {"Dense_4": odd_head}}, "51 atoms"),
        ({"online_params": params | {"Dense_4": {"kernel": 1, "bias": 2}}}, "no network"),
        (
            {
                "online_params": params
                | {"Conv_0": params["Conv_0"] | {"bias": np.full(32, np.nan)}}
            },
            "NaN",
        ),
    ]:
        (tmp_path / "ckpt.3").write_bytes(pickle.dumps(bundle))
        with pytest.raises(dopa.DopaError, match=message):
            dopa.load_policy(tmp_path / "ckpt.3")


def test_the_game_must_be_named_and_fit(jax_file):
    policy = dopa.load_policy(jax_file)
    with pytest.raises(dopa.DopaError, match="--game=Pong"):
        policy.evaluate(1)
    with pytest.raises(dopa.DopaError, match="Only IQN takes taus"):
        policy.q_values(np.zeros((1, 84, 84, 4), np.uint8), taus=[0.5])
    with pytest.raises(dopa.DopaError, match=r"Breakout is Discrete\(4\).*Discrete\(6\)"):
        dopa.load_policy(jax_file, game="breakout")


def test_a_new_run_starts_from_the_weights(tensorflow, tmp_path):
    bindings = ["include 'dqn.gin'", f"Runner.initial_policy = {str(tensorflow)!r}"]
    bindings += ["Runner.num_iterations = 1", "Runner.training_steps = 4"]
    bindings += ["Runner.evaluation_steps = 0", "ReplayBuffer.max_capacity = 20_000"]
    with pytest.raises(dopa.DopaError, match=r"Discrete\(6\), but those of Breakout"):
        train(tmp_path, *bindings, "create_atari_environment.game_name = 'Breakout'")
    weights = read_any_policy(train(tmp_path, *bindings)).weights
    np.testing.assert_equal(weights, read_any_policy(tensorflow).weights | {"steps": 4})


@pytest.mark.exhaustive
def test_the_command_downloads_plays_and_films(server, jax_file, tmp_path, monkeypatch, capsys):
    server.files[f"{BUCKET}/jax/dqn/Qbert/2/ckpt.199"] = jax_file.read_bytes()
    name = "dopamine:jax_dqn/Q*bert/2"
    assert dopa.load_policy(name).create_environment().metadata["name"] == "Qbert"
    flags = [f"--checkpoint={name}", "--episodes=1", f"--video={tmp_path}/play.mp4"]
    monkeypatch.setattr(sys, "argv", ["evaluate", *flags])
    evaluate.main()
    assert "Mean return" in capsys.readouterr().out
    assert (tmp_path / "play.mp4").stat().st_size > 1000
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"files": {}}, "404"),
        ({"share_sent": 0.5}, "connection broke"),
        ({"share_sent": 0.5, "declares_length": False}, "cut short"),
        ({"content_type": "text/html; charset=utf-8"}, "sign in"),
    ],
)
def test_a_failed_download_is_never_cached(server, tensorflow, capsys, fault, message):
    address, cache = f"{BUCKET}/lucid/dqn/UpNDown/5", Path(os.environ["DOPA_CACHE_DIR"])
    files = {f"{address}/{path.name}": path.read_bytes() for path in tensorflow.glob("tf_ckpt*")}
    vars(server).update({"files": files} | fault)
    with pytest.raises(dopa.DopaError, match=f"{address}/tf_ckpt-199.index: .*{message}"):
        read_any_policy("dopamine:DQN/up_n_down/5")
    assert not [path for path in cache.rglob("*") if path.is_file()]

    server.reset()
    server.files = files | {f"{address}/{DATA}": b"<html>Sign in</html>"}
    with pytest.raises(dopa.DopaError, match=f"{address}/{DATA}: .*damaged"):
        read_any_policy("dopamine:DQN/up_n_down/5")
    assert not list(cache.rglob("*data*"))
    server.files = files
    assert read_any_policy("dopamine:dqn/upndown/5").spec.num_actions == 6
    assert f"Downloading {DATA}" in capsys.readouterr().err
    shutil.rmtree(cache)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dopamine:rainbow/qbert", "AGENT/GAME/RUN"),
        ("dopamine:rainbow/qbert/6", "from 1 to 5"),
        ("dopamine:rainbw/qbert/1", "Did you mean 'rainbow'"),
        ("dopamine:rainbow/qbrt/1", "Did you mean 'Qbert'"),
        ("dopamine:rainbow/tetris/1", "60 games"),
        ("dopamine:quantile/alien/1", "Asterix, Breakout"),
    ],
)
def test_a_wrong_name_is_refused_without_a_download(server, name, message):
    with pytest.raises(dopa.DopaError, match=message):
        dopa.load_policy(name)
    assert not server.requests
