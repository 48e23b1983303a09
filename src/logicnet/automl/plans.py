"""What `fit` trains on: every rule, and what it falls back on if their marginals cannot be had.

No plan leaves a soft rule out of the teacher, and under each of them every answer obeys every hard rule.
"""

from dataclasses import dataclass, replace

from logicnet.automl.decoding import left_to_repair
from logicnet.automl.methods import METHODS
from logicnet.errors import Intractable, Message, Option, listing
from logicnet.rules import Rules

MOST_RETRIES = 3  # with more hard rules left to repair each time, since each may train for long before it fails
WAYS_OUT = Message("A larger ", Option("budget"), " or ", Option("tolerance"), " may avoid this.")


@dataclass(frozen=True)
class TrainingPlan:
    """The rules and the methods of one attempt to fit.

    Attributes:
        rules: The rules as written.
        teacher_rules: Those that the teacher holds. The others are hard, and are left to repair.
        methods: The names of the methods to train.
        marginals: Whether training, weighing and scoring may ask for marginals. If not, the network trains without
            the teacher, and the rules act when its best answers are found.
        retries: The attempts that came before.
    """

    rules: Rules
    teacher_rules: Rules
    methods: tuple[str, ...]
    marginals: bool = True
    retries: int = 0

    def after(self, refusal: Intractable) -> tuple["TrainingPlan", Message]:
        """The next plan, once this one was refused, and what to tell the user. Raises `Intractable` if there is none.

        >>> rules = Rules("label a, b, c; up: a -> b; @ 1: b -> c")
        >>> plan = TrainingPlan(rules, rules, ("plain", "conditional"))
        >>> plan.after(Intractable("Too wide.", rules=["up"]))[0].teacher_rules.names
        ['b -> c']
        >>> plan.after(Intractable("Too wide.", rules=["b -> c"]))[0].methods
        ('plain',)
        """
        if not self.marginals:
            raise refusal
        named = set(refusal.rules)
        document = self.teacher_rules.document
        kept = tuple(rule for rule in document.rules if rule.weight is not None or rule.title not in named)
        cause = f"The probabilities under {listing(refusal.rules)} cannot be found within the tolerance. "
        if self._can_repair() and len(kept) < len(document.rules) and self.retries < MOST_RETRIES:
            teacher_rules = Rules(replace(document, rules=kept), **self.rules.options)
            effect = (
                f"Training starts again, and leaves {listing(left_to_repair(self.rules, teacher_rules))} to repair: "
                "answers obey those hard rules, and probabilities do not reflect them. "
            )
            plan = replace(self, teacher_rules=teacher_rules, retries=self.retries + 1)
            return plan, Message(cause, effect, WAYS_OUT)
        methods = tuple(name for name in self.methods if not METHODS[name].needs_marginals)
        if not methods:
            hint = Message(Option("method", "plain"), " keeps every rule, and does not. ", WAYS_OUT)
            needs = f"Training by {listing(self.methods)} needs them."
            raise Intractable(cause, needs, hint=hint, rules=refusal.rules) from None
        effect = (
            f"Training starts again by {listing(methods)} alone, with every weight as it is written. Answers still "
            "follow all the rules, hard and soft, and a probability that cannot be found is left empty. "
        )
        return TrainingPlan(self.rules, self.rules, methods, marginals=False), Message(cause, effect, WAYS_OUT)

    def _can_repair(self) -> bool:
        """Repair replaces the labels and classes of one row of a table at a time."""
        layout = self.rules.layout
        return not (self.rules.continuous or layout.sequence or layout.of_kind("link"))
