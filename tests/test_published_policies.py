"""Policies by name, in a zip file, and at an address."""

import io
import zipfile

import numpy as np
import pytest

import dopa
from dopa import files
from dopa.checkpoint.policy_folder import read_policy
from tests.support.tiers import tiered

SHIPPED = files.shipped("baselines_data") / "policies"
ADDRESS = "example.org/mine.zip"  # the tests' mirror answers for it
BARS = {"cartpole": 475, "lunarlander": 200, "pendulum": -300, "bipedalwalker": 200, "pong": 5}
BARS |= {"montezuma": 0, "pitfall": 0}


def zipped(*prefixes, leave_out="nothing"):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for prefix in prefixes:
            for path in (SHIPPED / "cartpole").iterdir():
                if leave_out not in path.name:
                    archive.writestr(prefix + path.name, path.read_bytes())
    return content.getvalue()


def test_they_take_under_ten_megabytes():
    assert {path.name for path in SHIPPED.iterdir()} == BARS.keys()
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 10e6


@pytest.mark.parametrize("name", tiered(BARS, quick=["cartpole", "pendulum", "pitfall"]))
def test_a_shipped_policy_plays_well(name):
    assert np.median(dopa.load_policy(f"dopa:{name}").evaluate(3)) > BARS[name]


@pytest.mark.parametrize("prefix", ["", "runs/mine/policy/", "../../"])
def test_an_archive_on_disk_or_at_an_address(tmp_path, server, prefix):
    server.files[ADDRESS] = content = zipped(prefix)
    (tmp_path / "mine.zip").write_bytes(content)
    for source in tmp_path / "mine.zip", f"https://{ADDRESS}":
        np.testing.assert_equal(read_policy(source).weights, read_policy("dopa:cartpole").weights)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.zip"]


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: None, "Could not download.*404"),
        (lambda: zipped("")[:-99], "not a whole zip file"),
        (lambda: zipped("a/", "b/"), "holds 2 policies"),
        (lambda: zipped("", leave_out="weights"), "damaged.*weights.* is missing"),
        (lambda: zipped("").replace(zipped("")[5000:5020], bytes(20)), f"{ADDRESS} is damaged"),
    ],
)
def test_a_bad_archive_is_explained(server, create, message):
    server.files[ADDRESS] = create()
    with pytest.raises(dopa.DopaError, match=message):
        dopa.load_policy(f"https://{ADDRESS}")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(dopa.DopaError, match=r"no dopa:qbert.*dopa:cartpole"):
        dopa.load_policy("dopa:qbert")
