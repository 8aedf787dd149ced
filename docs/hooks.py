"""The manual's generated pages: the README as its front, and the two references.

Run as a script, it writes the tables that end combining.md and scores.md, which are read on
GitHub too.
"""

import inspect
import json
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

import dopa
import dopa.registry
from dopa.config import names
from dopa.policy.loaded import LoadedPolicy
from dopa.trainers.features import CONFLICTS, Feature

_ROOT = Path(__file__).parents[1]
_SCHEDULE_METHODS = "inherited_members: [updates_due, is_due, steps_at]"


def on_files(files: Any, config: Any) -> None:
    front = (_ROOT / "README.md").read_text().replace("](docs/", "](")
    front = re.sub(r"\[([^]]+)\]\(LICENSE\)", r"\1", front)
    for name, text in {"index.md": front, "api.md": _api(), "gin.md": _gin()}.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../README.md", "](index.md")


def with_conflicts(page: str) -> str:
    def shown(feature: Feature) -> str:
        return re.sub(r"Runner\.\w+( = \S+)?", r"`\g<0>`", feature.value)

    head = "## What does not go together\n\n"
    text = (
        page[: page.index(head)] + head + "| This | Does not go with | Because |\n|---|---|---|\n"
    )
    for feature, others, reason, _ in CONFLICTS:
        text += f"| {shown(feature)} | {'; '.join(map(shown, others))} | {reason} |\n"
    return text


def with_scores(page: str) -> str:
    data, head = _ROOT / "baselines_data", "## The scores\n\n"
    published = json.loads((data / "published_scores.json").read_text())
    text = page[: page.index(head)] + head
    text += "| Config | Measure | Seeds 0, 1, 2, ... | Steps | Published |\n|---|---|---|---|---|\n"
    for path in sorted((data / "curves").glob("*.json")):
        record, others = json.loads(path.read_text()), published.get(path.stem)
        steps = max(run["env_steps"][-1] for run in record["runs"])
        cells = (
            f"`{path.stem}`",
            record["measure"],
            _scores(record["runs"]),
            f"{float(format(steps, '.3g')):,.0f}",
            _published(**others) if others else "",
        )
        text += f"| {' | '.join(cells)} |\n"
    return text


def _scores(runs: list[dict[str, Any]]) -> str:
    return ", ".join(
        _four_digits(run["score"]) + f" (seed {run['seed']})" * (run["seed"] != place)
        for place, run in enumerate(runs)
    )


def _four_digits(score: float) -> str:
    return f"{float(f'{score:.4g}'):.10g}"  # .4g alone gives 13280 an exponent


def _published(mean: float, source: str, std: float | None = None) -> str:
    return f"{mean}{f' ± {std}' if std else ''} ({source})"


def _api() -> str:
    text = "# Python API\n\nThese are `dopa.NAME`, but for `LoadedPolicy`, from `load_policy`.\n"
    for name in dopa.__all__:
        inherited = [_SCHEDULE_METHODS] if name == "ReplayAgent" else []
        text += _entry(getattr(dopa, name), *inherited)
    text += _entry(LoadedPolicy, "inherited_members: true")
    for module in dopa.networks, dopa.rl:
        text += f"\n# {module.__name__}\n"
        named = (getattr(module, name) for name in module.__all__)
        text += "".join(_entry(each) for each in named if each.__module__.startswith("dopa"))
    return text


def _gin() -> str:
    text = (
        "# gin names\n\nBind a parameter as `Name.parameter = value`. A class also takes those of "
        "its bases. Every optimiser and schedule of optax is a name too, such as `optax.adam`.\n"
    )
    own = {each.name: each for each in names.registered() if each.module == "dopa"}
    for name, configurable in sorted(own.items(), key=lambda item: item[0].lower()):
        parameters = names.bindable_parameters(configurable)[0]
        defaults = [
            f"`{each.name} = {_shown(each.default)}`"
            for each in parameters.values()
            if each.name not in ("parent", "name")  # Flax's own
        ]
        options = "members: false", "show_root_heading: false", "show_root_toc_entry: false"
        text += f"\n## {name}\n{_entry(configurable.wrapped, *options)}"
        text += f"\nDefaults: {', '.join(defaults)}\n" if defaults else ""
    return text


def _entry(target: Any, *options: str) -> str:
    target = inspect.unwrap(target)
    lines = ["heading_level: 2", *options]
    path = f"{target.__module__}.{target.__qualname__}"
    bases = [each.__name__ for each in getattr(target, "__mro__", ())[1:]]
    public = [f"`{name}`" for name in bases if name in dopa.__all__]
    text = f"\n::: {path}\n    options:\n" + "".join(f"      {line}\n" for line in lines)
    return text + (f"\nIt extends {', '.join(public)}.\n" if public else "")


def _shown(value: Any) -> str:
    return f"@{value.__name__}" if hasattr(value, "__name__") else repr(value)


if __name__ == "__main__":
    for name, complete in {"combining.md": with_conflicts, "scores.md": with_scores}.items():
        path = _ROOT / "docs" / name
        path.write_text(complete(path.read_text()))
