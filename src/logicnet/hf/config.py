"""The rules in a config.json, and the guard that stops transformers from loading the weights without them."""

from typing import Any, Literal

import msgspec

from logicnet.errors import InputError
from logicnet.hf.extending import Extension, extend
from logicnet.rule_text import SavedText
from logicnet.rules import Rules

KEY = "logicnet"
WAY_OUT = "this model needs its rules: load it with logicnet.hf.from_pretrained or logicnet.hf.pipeline"
# An Auto class refuses a model type that it does not know, and any class a weights file of no known kind. Both
# errors quote the value, which so tells the reader what to do.
GUARD = {"model_type": WAY_OUT, "transformers_weights": WAY_OUT}
ADAPTER_WAY_OUT = "this adapter needs its rules: apply it to a base model that has them from logicnet.hf.add_rules"


class SavedRules(msgspec.Struct, forbid_unknown_fields=True):
    """What config.json holds under `KEY`. The model type is there for readers, since the guard takes its place."""

    format: Literal[1]
    rules: str
    budget: int
    tolerance: float
    backend: str
    every_token: bool
    own_model_type: str  # were it called model_type, transformers would take these fields for the whole config

    def compile(self) -> Rules:
        """The rules, with the options that they were made with."""
        return Rules(SavedText(self.rules), budget=self.budget, tolerance=self.tolerance, backend=self.backend)


class GuardedConfig(Extension):
    """A config that writes the guard wherever it is saved."""

    def to_diff_dict(self) -> dict[str, Any]:
        return super().to_diff_dict() | GUARD  # type: ignore[misc]


def store_rules(config: Any, rules: Rules, every_token: bool) -> None:
    """Have a config save these rules, and the guard."""
    saved = SavedRules(1, str(rules), **rules.options, every_token=every_token, own_model_type=config.model_type)
    setattr(config, KEY, msgspec.structs.asdict(saved))
    extend(config, GuardedConfig)


def guard_adapters(model: Any) -> None:
    """A PEFT adapter is saved without config.json. With no base model named in it, it cannot load without rules."""
    for adapter in getattr(model, "peft_config", {}).values():
        adapter.base_model_name_or_path = ADAPTER_WAY_OUT


def split_settings(settings: dict[str, Any], name: str) -> tuple[SavedRules, dict[str, Any]]:
    """The rules in the contents of a config.json, and the settings that transformers should see."""
    if KEY not in settings:
        raise InputError(
            f'"{name}" has no config.json with rules in it.',
            hint="Load the model with transformers, and give it rules with logicnet.hf.add_rules.",
        )
    try:
        saved = msgspec.convert(settings[KEY], SavedRules)
    except msgspec.ValidationError as error:
        raise InputError(f'The rules in the config.json of "{name}" are damaged or too new: {error}') from None
    return saved, {key: value for key, value in settings.items() if key != KEY and key not in GUARD}
