"""A parameter is declared once; validation, forms, options and saved records derive from it."""

import dataclasses
import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

_T = TypeVar("_T", bound=type)


@dataclass(frozen=True)
class Parameter:
    """The default, range and help of one dataclass field. A default of None means automatic."""

    default: Any
    help: str
    kind: type
    low: float = -math.inf
    high: float = math.inf
    above_low: bool = False
    """Whether ``low`` itself is refused."""
    choices: Sequence[str] = ()
    optional: bool = False
    """Whether None is allowed though it is not the default."""
    is_reach: bool = False
    """Whether it says how far a classifier looks from a voxel."""

    def check(self, name: str, value: Any) -> Any:
        """Return ``value`` as a plain Python value, or raise ValueError with what is allowed."""
        is_none = value is None or (self.optional and str(value).casefold() == "none")
        if is_none and (self.default is None or self.optional):
            return None
        if self.choices:
            for choice in self.choices:
                if str(value).casefold() == choice.casefold():
                    return choice
        elif self.kind is bool:
            if value in (True, False):
                return bool(value)
        elif isinstance(value, Real) and math.isfinite(number := float(value)):
            in_range = self.low <= number <= self.high
            whole = self.kind is float or number.is_integer()
            if in_range and whole and not (self.above_low and number == self.low):
                return self.kind(number)
        raise ValueError(f"{name} must be {self.allowed}, but it is {value!r}.")

    @property
    def allowed(self) -> str:
        """The allowed values, in words."""
        if self.choices:
            return f"one of {', '.join(self.choices)}{', or none' * self.optional}"
        if self.kind is bool:
            return "true or false"
        noun = "a whole number" if self.kind is int else "a number"
        lower = f"greater than {self.low:g}" if self.above_low else f"at least {self.low:g}"
        upper = f" and at most {self.high:g}" if self.high < math.inf else ""
        return f"{noun} {lower}{upper}"


def parameter(default: Any, help: str, *, kind: type | None = None, **limits: Any) -> Any:
    """Declare a dataclass field, which is then checked, saved and offered in forms.

    Parameters
    ----------
    default, help
        Its value, and a sentence on it.
    kind
        Its type, where the default is None.
    **limits
        ``low``, ``high`` and ``above_low``, or ``choices``.
    """
    declared = Parameter(default, help, kind or type(default), **limits)
    return dataclasses.field(default=default, metadata={"parameter": declared})


def parameters_of(owner: Any) -> dict[str, Parameter]:
    """The declared parameters of a dataclass or of an instance, by name."""
    return {f.name: f.metadata["parameter"] for f in dataclasses.fields(owner) if f.metadata}


def values_of(instance: Any) -> dict[str, Any]:
    """The values of the declared parameters, by name."""
    return {name: getattr(instance, name) for name in parameters_of(instance)}


def validate(instance: Any, prefix: str = "") -> None:
    """Check each declared parameter of a frozen dataclass, and store it as a plain value."""
    for name, declared in parameters_of(instance).items():
        object.__setattr__(instance, name, declared.check(prefix + name, getattr(instance, name)))


def documented(owner: _T) -> _T:
    """Add a dataclass's declared parameters to its docstring."""
    entries = [
        f"{name} : {declared.allowed}; by default {declared.default!r}\n    {declared.help}"
        for name, declared in parameters_of(owner).items()
    ]
    heading = inspect.cleandoc(owner.__doc__ or ""), "", "Parameters", "-" * 10
    owner.__doc__ = "\n".join([*heading, *entries])
    return owner
