"""The head of a fit's page: its main score, beside what it takes no model and no rules to get."""

from dataclasses import dataclass
from typing import Any

from logicnet.automl.names import BASELINE_NAME, score_phrase
from logicnet.report.comparison import MethodComparison, VariantRow, gain
from logicnet.report.wording import Verdict, counted

MEANINGS = {
    "strict_f1": "Strict F1 balances the spans that were found against those that were made up. A span counts only "
    "with the right type and both ends right. 100% is perfect.",
    "r2": "R² is the share of the target's variance that the model explains. Always answering the mean gives 0, and "
    "1 is perfect.",
    "rmse": "RMSE is the root of the mean squared error, in the target's units. Lower is better.",
    "mae": "The mean error is how far an answer is from the target on average, in its units. Lower is better.",
    "accuracy": "Accuracy is the share of the answers that are right.",
    "balanced_accuracy": "Balanced accuracy is the mean of each value's recall, so a rare value counts in full.",
    "auprc": "Average precision says how well the probabilities rank true cases above false ones. Guessing gives the "
    "share of true cases, and 1 is perfect. Unlike accuracy, it is not flattered where they are rare.",
    "auc": "ROC AUC is the chance that a true case is ranked above a false one. Guessing gives 0.5, and 1 is perfect.",
    "f1": "F1 balances recall, the share of true cases that are found, against precision, the share of finds that "
    "are true. 100% is perfect.",
    "log_loss": "Log loss is low where the probabilities are both sure and right. 0 is perfect.",
    "exact": "A row is wholly right if every one of its targets is.",
}


@dataclass(frozen=True)
class Score:
    """The score that a page leads with.

    Attributes:
        key: Its name in a summary.
        set: What it is on, as in "500 test rows".
        model: The model's scores.
        plain: Those of the same model with no rules, if there is one.
        baseline: Those of giving every row the same answer, if they are known.
        caveat: What else a reader has to know of it.
    """

    key: str
    set: str
    model: VariantRow
    plain: VariantRow | None
    baseline: VariantRow | None
    caveat: str = ""

    @classmethod
    def of_fit(cls, comparison: MethodComparison, chose: bool) -> "Score":
        """On the rows that `fit` held out. `chose` is whether the validation rows had a say in the model."""
        key = comparison.headline
        caveats = []
        if chose and not comparison.tested:
            caveats.append(
                "These rows also chose the model, so the score may be a little high. A test file gives a fair one."
            )
        if comparison.saved is not comparison.chosen:
            caveats.append(
                f"The saved model, trained again with the validation rows, gets {comparison.saved.text(key)}."
            )
        plain = None if comparison.plain is comparison.chosen else comparison.plain
        return cls(key, comparison.set, comparison.chosen, plain, comparison.baseline, " ".join(caveats))

    @classmethod
    def of_file(cls, performance: dict[str, Any], name: str, headline: str | None) -> "Score":
        """On a user's file, by the fit's `headline` if that could be measured there."""
        scores = performance["scores"]
        sample = "a sample of " if performance["is_sample"] else ""
        return cls(
            headline if headline in scores and headline else performance["headline"],
            f"{sample}{counted(performance['rows'], 'labelled row')} of {name}",
            VariantRow("as it was saved", scores),
            None,
            VariantRow(BASELINE_NAME, performance["baseline"]),
            "If the model was trained on these rows, it will do worse on new ones.",
        )

    @property
    def heading(self) -> str:
        """The score's name, to begin a sentence."""
        heading = score_phrase(self.key)
        return heading[0].upper() + heading[1:]

    @property
    def meaning(self) -> str:
        """What the score measures, for a reader who does not know it."""
        return MEANINGS.get(self.key, "")

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, with the "text" that the terminal prints."""
        rows = {"model": self.model, "no_rules": self.plain, "baseline": self.baseline}
        others = " and ".join(f"{row.text(self.key)} with {row.name}" for row in (self.plain, self.baseline) if row)
        text = f"{self.heading} on {self.set}: {self.model.text(self.key)}{', against ' if others else ''}{others}."
        values = {name: None if row is None else row.scores.get(self.key) for name, row in rows.items()}
        return {"metric": self.key, "on": self.set, **values, "text": text}

    def verdicts(self) -> list[Verdict]:
        """A warning if the features gained nothing."""
        if self.baseline is None or gain(self.key, self.baseline.scores.get(self.key), self.model.scores[self.key]) > 0:
            return []
        text = "The features may say little about the target, the rows may be too few, or a hard rule may be wrong."
        return [Verdict("no_better", "warning", "The model does no better than giving every row one answer", text)]
