"""A Windows path is read as it was typed, or refused: never with a tab in it."""

import gin
import pytest

import dopa
from dopa.config.bindings import Bindings
from dopa.config.operative import OperativeConfig
from dopa.sweeps.grid import plan
from tests.support.runs import small

PATHS = [
    r"runs\test\best",
    r"runs\new",
    r"C:\Users\new",
    r"C:\t",
    r".\results",
    r"runs\001",
    r"runs\2024",
    r"runs\x64",
    r"runs\xyz",
    r"runs\u2024",
    r"runs\Nature",
    r"\\server\share",
    r"runs\\old\test",
    r"my runs\new demo.npz",
]


@gin.configurable
def labelled(text=None, log_dir=None):
    return text


def from_file(folder, text):
    (folder / "a.gin").write_text(f"# C:\\Users\\new\n{text}\n", encoding="utf-8")
    dopa.configure(folder / "a.gin")
    return labelled()


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "line",
    [
        "labelled.text = '{}'",
        'NAME = "{}"',
        "labelled.text = [1, {{'k': '''{}'''}}]",
        "include '{}'",
    ],
)
def test_a_path_with_escapes_is_refused_by_its_place(tmp_path, path, line):
    with pytest.raises(dopa.DopaError, match=r"a\.gin:2: .*backslash.*Windows path"):
        from_file(tmp_path, line.format(path))
    with pytest.raises(dopa.DopaError, match=r"^--gin_bindings=.*backslash"):
        dopa.configure(gin_bindings=line.format(path))


@pytest.mark.parametrize("path", PATHS)
def test_a_path_is_read_raw_doubled_or_unquoted(tmp_path, path):
    assert from_file(tmp_path, f"labelled.text = [r'{path}', {path!r}]") == [path, path]
    dopa.configure(gin_bindings=f"labelled.text={path}")
    assert labelled() == path


def test_the_refusal_spells_the_path(tmp_path):
    with pytest.raises(dopa.DopaError) as error:
        from_file(tmp_path, r"Runner.initial_policy = 'runs\test\best'")
    assert r"write 'runs/test/best' or r'runs\test\best'" in error.value.message
    assert "Runner.initial_policy" in error.value.message


@pytest.mark.parametrize(
    "value", [r"'runs\'", r"r'C:\runs\'", r"['a\', 'b\']", r"'runs\'  # the users'", r'"a\\b\"']
)
def test_a_trailing_backslash_is_named(tmp_path, value):
    with pytest.raises(dopa.DopaError, match=r"a\.gin:2: .*ends in a backslash"):
        from_file(tmp_path, f"labelled.text = {value}\nRunner.device = 'cpu'")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"'D:\data\Pong'", r"D:\data\Pong"),
        (r"'\d+\.\d+'", r"\d+\.\d+"),
        (r"'\t'", "\t"),
        (r"'one' '\n' 'two'", "one\ntwo"),
        (r"b'\x00\xff'", b"\x00\xff"),
        (r"'it\'s'", "it's"),
        (r"'the dogs\', too'", "the dogs', too"),
        (r"'runs\\'", "runs\\"),
        ("'''one\ntwo'''", "one\ntwo"),
    ],
)
def test_what_has_one_meaning_keeps_it(tmp_path, text, value):
    assert from_file(tmp_path, f"labelled.text = {text}") == value
    assert Bindings.copy_of_global().notices == []


@pytest.mark.parametrize(
    ("text", "value"),
    [(r"go left\nthen up", "go left\nthen up"), (r"SF\nHG", "SF\nHG"), (r"caf\u00e9", "caf\u00e9")],
)
def test_prose_keeps_its_escapes_with_a_notice_unless_it_names_a_path(tmp_path, text, value):
    assert from_file(tmp_path, f"labelled.text = '{text}'") == value
    assert "a.gin:2: " in Bindings.copy_of_global().notices[0]
    with pytest.raises(dopa.DopaError, match="backslash"):
        from_file(tmp_path, f"labelled.log_dir = '{text}'")


@pytest.mark.parametrize("path", ["runs\test\best", "runs\new", "runs\results", "runs\001"])
def test_a_path_that_python_has_already_misread_is_refused(tmp_path, path):
    for line in f"labelled.text = '{path}'", f"labelled.text = r'{path}'", f"labelled.text={path}":
        with pytest.raises(dopa.DopaError, match="put r before the Python string"):
            dopa.configure(gin_bindings=line)
    with pytest.raises(dopa.DopaError, match=r"Runner\.initial_policy .*'runs/"):
        dopa.Runner(tmp_path, initial_policy=path)
    gin.bind_parameter("labelled.log_dir", path)
    with pytest.raises(dopa.DopaError, match=r"labelled\.log_dir .*'runs/"):
        dopa.Runner(tmp_path)


def test_a_grid_refuses_one_too(tmp_path):
    with pytest.raises(dopa.DopaError, match="backslash"):
        plan(tmp_path, [], small(), [["labelled.text", r"'runs\test'"]], [], [])


STORED = ["runs\test\best", r"C:\Users\new", "end\\", "a\u200b", "a', \"b", "a' # \"b", b"a\0", ""]


def test_what_dopa_writes_is_read_back(tmp_path):
    config = OperativeConfig({"labelled.text": repr(STORED)}, {}, [])
    (tmp_path / "config.gin").write_text(config.to_gin())
    dopa.configure(tmp_path / "config.gin")
    assert labelled() == STORED
    dopa.configure()
    with config.to_bindings(may_import=False).active():
        assert labelled() == STORED


def test_a_config_gin_with_pythons_own_spelling_is_read_with_a_notice(tmp_path):
    head = (
        "import dopa.registry\n\nCheckpointer.keep_last = 3\n\nRunner.restore_environments = True"
    )
    (tmp_path / "config.gin").write_text(f"{head}\n\nlabelled.text = {STORED!r}\n")
    dopa.configure(tmp_path / "config.gin")
    assert labelled() == STORED
    assert "config.gin:7: " in Bindings.copy_of_global().notices[0]
    (tmp_path / "config.gin").write_text(f"{head}\nlabelled.text = 'runs\\best'\n")
    with pytest.raises(dopa.DopaError, match="backslash"):
        dopa.configure(tmp_path / "config.gin")
