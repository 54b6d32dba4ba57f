"""A Tool is a typed function with a docstring. It returns a result with evidence, never a Finding."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Literal, ParamSpec, TypeVar, overload

from agents.core.context import Context
from agents.core.errors import BadDeclaration

P = ParamSpec("P")
R = TypeVar("R")

Basis = Literal["chart", "reference", "model"]
"""What a result rests on, and so what a model's claim may use it for: this patient's record, knowledge
from elsewhere, or what a model wrote or saw."""


class Tool(Generic[P, R]):
    """Call it like its function, or through `Run.call` to have the call recorded."""

    def __init__(
        self,
        function: Callable[P, R],
        group: str | None = None,
        basis: Basis = "chart",
        repeatable: bool = True,
        available: Callable[[Context], bool] | None = None,
        example: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = function.__name__
        self.group, self.basis, self.repeatable, self.example = group, basis, repeatable, example
        self.available = available or (lambda context: True)
        self.description = inspect.getdoc(function) or ""
        self.signature = inspect.signature(function)
        self._names = tuple(self.signature.parameters)
        self.function = function
        if not self.description:
            raise BadDeclaration(f"Tool {self.name!r} has no docstring. Say in one what it answers.")
        untyped = [name for name, p in self.signature.parameters.items() if p.annotation is p.empty]
        if self.signature.return_annotation is self.signature.empty:
            untyped.append("its result")
        if untyped:
            raise BadDeclaration(f"Tool {self.name!r} needs a type annotation for {', '.join(untyped)}.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
        """A call's arguments with their names, in the order of the parameters."""
        if kwargs:
            return self.signature.bind(*args, **kwargs).arguments.items()
        return zip(self._names, args, strict=False)


_DECLARED: dict[str, Tool[..., Any]] = {}


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    group: str,
    basis: Basis = "chart",
    repeatable: bool = True,
    available: Callable[[Context], bool] | None = None,
    example: Mapping[str, Any] | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool. Its name must be unique, because trajectories know it by name alone.

    Arguments and result must be things that msgspec can encode: they are stored in the trajectory.
    With a `group` it is also in the toolbox, for people and models to call. A parameter of type Chart or Run
    is then filled in for them, and they give the rest, as JSON.

    A tool that reads anything but the chart and the shipped tables is not `repeatable`: a replay takes its
    recorded result. A model is offered a tool only where it is `available`, with `example` as its arguments.
    """
    if function is None:
        return lambda function: _declare(Tool(function, **options))
    return _declare(Tool(function))


def declared_tools() -> Mapping[str, Tool[..., Any]]:
    """Those of the modules imported so far."""
    return _DECLARED


def _declare(declared: Tool[P, R]) -> Tool[P, R]:
    other = _DECLARED.setdefault(declared.name, declared).function
    if other.__module__ != declared.function.__module__:
        raise BadDeclaration(f"Tool {declared.name!r} is declared in {other.__module__} already. Rename one.")
    return declared
