"""How much of a card a run may count on."""

import os
import types

import jax
import numpy as np
import pytest

import dopa
from dopa.machine import gpus
from dopa.replay.buffer import ReplayState
from dopa.replay.ring import Ring
from dopa.runtime import memory
from dopa.trainers import placement
from tests.support.cards import H100, pretend_cards

GIB = 2**30


@pytest.fixture
def show(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER":
        monkeypatch.delenv(name, raising=False)
    return lambda *cards: pretend_cards(tmp_path, *cards)


def device(ordinal=0, in_use=0, pool=0):
    stats = {"bytes_limit": 60 * GIB, "bytes_in_use": in_use * GIB, "pool_bytes": pool * GIB}
    return types.SimpleNamespace(
        platform="gpu", device_kind=H100, local_hardware_id=ordinal, memory_stats=lambda: stats
    )


@pytest.mark.parametrize(
    ("unheld", "in_use", "pool", "expected"),
    [(79, 0, 0, 60), (5, 0, 0, 5), (19, 2, 60, 58), (1, 2, 8, 7)],
)
def test_other_processes_count_and_jaxs_own_pool_does_not(show, unheld, in_use, pool, expected):
    show((H100, unheld * 1024))
    assert memory.free_bytes(device(0, in_use, pool))[0] == expected * GIB


@pytest.mark.parametrize(
    ("cards", "variables", "ordinal", "mebibytes"),
    [
        ([(H100, 1), (H100, 2)], {}, 1, 2),
        ([(H100, 1), (H100, 2)], {"CUDA_VISIBLE_DEVICES": "1,0"}, 0, 2),
        ([(H100, 1), (H100, 2)], {"CUDA_VISIBLE_DEVICES": "GPU-1a"}, 0, 2),
        ([("Tesla T4", 1), (H100, 2)], {}, 0, 2),
        ([("Tesla T4", 1), (H100, 2), (H100, 3)], {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, 2, 3),
        ([("Tesla T4", 1), (H100, 2), (H100, 3)], {}, 1, None),
        ([(H100, "[N/A]")], {}, 0, None),
    ],
)
def test_it_is_the_runs_own_card(show, monkeypatch, cards, variables, ordinal, mebibytes):
    show(*cards)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert gpus.free_bytes(ordinal, H100) == (mebibytes and mebibytes * 2**20)


def test_the_fullest_of_the_runs_cards_decides(show):
    show((H100, 70_000), (H100, 4_000))
    frames = jax.ShapeDtypeStruct((10**6, 1, 84, 84), np.uint8)
    replay = ReplayState(Ring(frames, np.int32(0)))
    placement.check_state_fits(replay, [device(0)])
    with pytest.raises(placement.ReplayTooLargeError, match=r"4\.19 GB.*other processes use too"):
        placement.check_state_fits(replay, [device(0), device(1)])
    with pytest.raises(dopa.DopaError, match=r"weights and optimiser need 7\.06 GB.*but 4\.19"):
        placement.check_state_fits({"kernel": frames}, [device(1)])
