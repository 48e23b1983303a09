"""The settings that a model from `fit` is saved with, and that rebuild it."""

import math
from typing import Any

import msgspec

from logicnet.automl.saved import FitRecord, NotNegative
from logicnet.models.blend import MemberSettings
from logicnet.models.network_settings import NetworkSettings


class RuleOptions(msgspec.Struct):
    """The keyword arguments of `Rules`. An infinite `tolerance` is None, since JSON has no such number."""

    budget: int
    tolerance: NotNegative | None
    backend: str

    @classmethod
    def of(cls, options: dict[str, Any]) -> "RuleOptions":
        """From `rules.options`."""
        tolerance = None if options["tolerance"] == math.inf else float(options["tolerance"])
        return cls(**{**options, "budget": int(options["budget"]), "tolerance": tolerance})


class LocalWeightSettings(msgspec.Struct):
    """The arguments of `LocalWeights`."""

    features: int
    count: int


class RuleModelSettings(FitRecord, omit_defaults=True):
    """The whole configuration in `model.json`.

    Attributes:
        has_teacher_file: Whether the teacher's rules differ from the written ones, and have a file of their own.
        network: What rebuilds the network.
        local_weights: What rebuilds the weights that depend on the row, if there are any.
        rule_options: What the rules were made with. Format version 1 did not keep them.
        members: What rebuilds the blend, if there is one.
        calibrated: As in `RuleModel`.
    """

    has_teacher_file: bool = msgspec.field(name="relaxed")
    network: NetworkSettings
    local_weights: LocalWeightSettings | None = None
    rule_options: RuleOptions | None = None
    members: list[MemberSettings] | None = None
    calibrated: bool = False

    def options_of_rules(self) -> dict[str, Any]:
        """The keyword arguments with which to make its `Rules` again."""
        if self.rule_options is None:  # saved before an approximation could be refused, so none of its own is
            return {"tolerance": math.inf}
        options = msgspec.structs.asdict(self.rule_options)
        if options["tolerance"] is None:
            options["tolerance"] = math.inf
        return options
