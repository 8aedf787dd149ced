"""What subclasses inherit beyond their methods: capabilities, and former names."""

from collections.abc import Mapping
from typing import Any, ClassVar


class Declaring:
    """Keeps a parent's declarations true of its subclasses.

    Attributes:
        capabilities: For each attribute that declares one, the methods that it is a promise about.
            A subclass that replaces one loses the capability, unless it declares it again.
        former_names: For each renamed method, its earlier name. A subclass may define either.
    """

    capabilities: ClassVar[Mapping[str, str]] = {}
    former_names: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)

        def nearest(*names: str) -> dict[str, Any]:
            """Those of the names that the nearest class to define any of them defines."""
            owner = next(vars(each) for each in cls.__mro__ if vars(each).keys() & set(names))
            return {name: owner[name] for name in names if name in owner}

        for capability, methods in cls.capabilities.items():
            if capability not in nearest(capability, *methods.split()):
                setattr(cls, capability, False)
        for names in cls.former_names.items():
            if len(defined := nearest(*names)) == 1:
                for name in names:
                    setattr(cls, name, *defined.values())
