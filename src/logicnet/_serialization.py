"""Letting `torch.load(weights_only=True)` read `Rules`, and PyYAML write them, without importing either library."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def blank_rules() -> Any:
    """An empty `Rules` for a pickle to fill. Pickles name this function, so it must keep its name and its module.

    Unlike the class, it can be put on torch's list of what a checkpoint may call before the compiler is loaded.
    """
    rules_class = import_module("logicnet.rules").Rules
    return rules_class.__new__(rules_class)


def allow_in_checkpoints(builder: Callable[..., Any]) -> None:
    """Let `torch.load(weights_only=True)` call this function or build this class, from when torch is imported."""
    when_imported("torch", lambda torch: torch.serialization.add_safe_globals([builder]))


def dump_as_text(kind: type) -> None:
    """Have `yaml.dump`, which writes Lightning's hparams.yaml, write the `str` of such an object and not its pickle."""

    def represent(dumper: Any, value: object) -> Any:
        return dumper.represent_scalar("tag:yaml.org,2002:str", str(value), style="|")

    when_imported("yaml", lambda yaml: yaml.add_multi_representer(kind, represent))


def when_imported(name: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` on a module now if it is loaded, or else as soon as someone imports it."""
    module = sys.modules.get(name)
    if module is None:
        sys.meta_path.insert(0, _ImportWatcher(name, action))
    else:
        action(module)


class _ImportWatcher:
    """A finder that leaves the finding to those after it, and has the loader call `action` when it is done."""

    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._action = action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self._name:  # one loader may serve a whole archive of modules
                self._action(module)

        loader.exec_module = execute_and_act
