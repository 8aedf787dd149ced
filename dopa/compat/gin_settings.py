"""A Dopamine config's bindings, looked up as Dopamine would, and the dopa bindings made of them."""

from collections.abc import Iterator
from typing import Annotated, Any

from dopa.compat.gin_names import OWNERS
from dopa.config import names
from dopa.config.parameters import Range, check
from dopa.config.statements import Binding, Reference, at
from dopa.errors import DopaError, did_you_mean

_Layers = Annotated[int, Range("from 0 to 1000", lambda value: 0 <= value <= 1000)]


def lineage(owner: str | None) -> Iterator[str]:
    while owner:
        yield owner
        owner = OWNERS[owner].parent


def bare_name(value: Any) -> Any:
    """A reference's name without its module, unless that says it is dopa's."""
    if not isinstance(value, Reference) or value.name.startswith(("dopa.", "optax.")):
        return value
    return value.name.rpartition(".")[2]


def is_users(name: str) -> bool:
    """Whether the user has a class or function of that name, which then hides Dopamine's."""
    try:
        return not names.is_built_in(names.find(name))
    except DopaError:
        return False


class Settings:
    def __init__(self) -> None:
        self.bound: dict[tuple[str, str], Binding] = {}
        self.used: set[tuple[str, str]] = set()
        self.translated: dict[tuple[str, str], Any] = {}
        self.sources: dict[tuple[str, str], list[Binding]] = {}  # the lines behind each of those
        self.differences: list[str] = []

    def find(self, owner: str, parameter: str) -> Binding | None:
        for name in lineage(owner):
            if (name, parameter) in self.bound:
                self.used.add((name, parameter))
                return self.bound[name, parameter]
            if parameter in OWNERS[name].defaults:
                break
        return None

    def get(self, owner: str, parameter: str, hint: Any = Any) -> Any:
        if binding := self.find(owner, parameter):
            with at(binding.location):
                return check(f"{binding.name}.{parameter}", binding.value, hint)
        defaults = (OWNERS[name].defaults for name in lineage(owner))
        return next(each[parameter] for each in defaults if parameter in each)

    def choose(self, owner: str, parameter: str, options: Any) -> Any:
        """The setting's value, or a reference's name, which must be among the `options`."""
        value = bare_name(self.get(owner, parameter))
        if value not in list(options):
            texts = [option for option in options if isinstance(option, str)]
            hint = did_you_mean(str(value), texts) or f" Choose from: {', '.join(texts)}."
            raise self.refusal(owner, parameter, hint.strip())
        return value

    def require(self, owner: str, parameter: str, value: Any) -> None:
        """For a setting of which dopa has only one value."""
        if self.get(owner, parameter) != value:
            advice = f"Bind {owner}.{parameter} = {value!r}: the other choices are missing."
            raise self.refusal(owner, parameter, advice)

    def refusal(self, owner: str, parameter: str, advice: str) -> DopaError:
        binding = self.find(owner, parameter)
        if binding is None:
            return DopaError(f"dopa has no equivalent of {owner}.{parameter}'s default. {advice}")
        return DopaError(
            f"{binding.location}: dopa has no equivalent of {binding.name}.{parameter} = "
            f"{binding.value!r}. {advice}"
        )

    def lines(self, owner: str, parameters: str) -> list[Binding]:
        """Those of the config that bind any of these."""
        return [line for name in parameters.split() if (line := self.find(owner, name))]

    def put(self, owner: str, lines: list[Binding], **values: Any) -> None:
        """Binds parameters of one of dopa's configurables, because of these lines."""
        for parameter, value in values.items():
            self.translated[owner, parameter] = value
            self.sources[owner, parameter] = lines

    def copy(self, source: str, owner: str, parameters: str) -> None:
        for name in parameters.split():
            self.rename(source, name, owner, name)

    def rename(self, source: str, theirs: str, owner: str, ours: str) -> None:
        self.put(owner, self.lines(source, theirs), **{ours: self.get(source, theirs)})

    def copy_hidden_units(self, source: str, owner: str) -> None:
        sizes = (self.get(source, "hidden_units"),) * self.get(source, "num_layers", _Layers)
        self.put(owner, self.lines(source, "hidden_units num_layers"), hidden_units=sizes)
