"""What is too deep or too large is refused by its name and place. Up to the limit, it works."""

import json

import gin
import pytest

import dopa
from tests.support.runs import assembled, small, train


@gin.configurable
def holder(value=None):
    return value


def nested(depth):
    return "[" * depth + "]" * depth


def chain(length):
    links = [f"M{index} = %M{index + 1}" for index in range(1, length)]
    return "\n".join(["holder.value = %M1", *links, f"M{length} = 7"])


DOUBLING = "\n".join(f"M{index} = [%M{index + 1}, %M{index + 1}]" for index in range(22))
REFUSED = {
    "brackets": (f"holder.value = {nested(51)}", "holder.value is nested more than 50 deep"),
    "many brackets": ("holder.value = " + "({1: [" * 50_000, "holder.value is nested more than 50"),
    "macros": (chain(51), "holder.value is nested more than 50 deep"),
    "many macros": (chain(3000), "holder.value is nested more than 50 deep"),
    "both": (f"holder.value = {'[' * 30}%A{']' * 30}\nA = {nested(30)}", "holder.value is nested"),
    "cycle": ("holder.value = %A\nA = [%B]\nB = %A", r"defined by itself \(%A -> %B -> %A\)"),
    "doubling": (f"holder.value = %M0\n{DOUBLING}\nM22 = 1", "holder.value multiply .* 100,000"),
    "digits": ("Runner.seed = " + "9" * 400, "Runner.seed has a number of more than 309 digits"),
    "hex digits": ("holder.value = [0x" + "f" * 10**5 + "]", "holder.value .* 309 digits"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_beyond_a_limit(tmp_path, name):
    text, message = REFUSED[name]
    for head in "", "import dopamine":
        (tmp_path / "a.gin").write_text(f"{head}\n{text}")
        with pytest.raises(dopa.DopaError, match=rf"a\.gin:2: .*{message}"):
            dopa.configure(tmp_path / "a.gin")
    with pytest.raises(dopa.DopaError, match=message) as error:
        dopa.configure(gin_bindings=text.split("\n"))
    assert len(error.value.message) < 600


def test_up_to_the_limits():
    dopa.configure(gin_bindings=f"holder.value = {nested(50)}")
    assert repr(holder()) == nested(50)
    dopa.configure(gin_bindings=chain(50))
    assert holder() == 7
    dopa.configure(gin_bindings=f"holder.value = ['{'[' * 99}', 0.{'3' * 400}]")
    assert holder() == ["[" * 99, 1 / 3]


@pytest.mark.parametrize(
    ("files", "repeats", "message"), [(51, 1, "more than 50 deep"), (30, 2, "more than 1,000")]
)
def test_includes(tmp_path, files, repeats, message):
    for index in range(files):
        (tmp_path / f"{index}.gin").write_text(f"include '{index + 1}.gin'\n" * repeats)
    (tmp_path / f"{files}.gin").write_text("holder.value = 3")
    with pytest.raises(dopa.DopaError, match=rf"\.gin:\d: .*{message}"):
        dopa.configure(tmp_path / "0.gin")
    dopa.configure(tmp_path / ("1.gin" if repeats == 1 else "25.gin"))
    assert holder() == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("DQNAgent.gamma = " + "9" * 309, "DQNAgent.gamma is beyond 1e308"),
        ("holder.value = @holder()\nDQNAgent.gamma = @holder()", "holder.value .* back to itself"),
    ],
    ids=["number", "reference"],
)
def test_what_shows_as_the_run_is_built(line, message):
    with pytest.raises(dopa.DopaError, match=message), assembled(*small(), line):
        pass


def test_values_made_in_python(tmp_path):
    with pytest.raises(dopa.DopaError, match=r"Runner\.seed .* 309 digits"):
        dopa.Runner(tmp_path, seed=10**5000)
    endless = []
    endless.append(endless)
    gin.bind_parameter("holder.value", endless)
    with pytest.raises(dopa.DopaError, match=r"holder\.value is nested more than 50"):
        dopa.Runner(tmp_path)


def test_values_in_a_stored_policy(tmp_path):
    path = train(tmp_path, *small(), "Runner.num_iterations = 1") / "policy" / "policy.json"
    record = json.loads(path.read_text())
    for text, message in (nested(5000), "nested more than 50"), ("9" * 5000, "309 digits"):
        record["config"]["bound"]["dopa.QNetwork.hidden_units"] = text
        path.write_text(json.dumps(record))
        with pytest.raises(dopa.DopaError, match=rf"damaged: .*QNetwork\.hidden_units .*{message}"):
            dopa.load_policy(tmp_path)
