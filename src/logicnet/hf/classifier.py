"""A token or sequence classifier whose loss and logits are those of the teacher."""

import inspect
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from logicnet.errors import InputError, Option, RuleError
from logicnet.hf.config import guard_adapters, store_rules
from logicnet.hf.extending import Extension, extend
from logicnet.losses.conditional import ConditionalLoss
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of

NO_LABEL = -100
LEAD = 1e-3  # of the best answer's logit over its rival's: small, but plain after a softmax in float32
SMALLEST = 1e-30  # stands for a probability of 0, so that every logit is finite

Classifier = TypeVar("Classifier", bound=torch.nn.Module)


def add_rules(model: Classifier, rules: Rules, *, every_token: bool = False) -> Classifier:
    """Make a transformers classifier train, answer and save with rules. It is changed in place.

    Its `loss` becomes `ConditionalLoss`, averaged over the known labels. Outside a training step, the argmax of its
    `logits` (for several labels, their sign) is `rules.predict`. `save_pretrained` writes the rules into config.json.

    Args:
        model: Any `...ForTokenClassification` or `...ForSequenceClassification`.
        rules: With a column for each of the model's labels, in their order, and no givens, links or numbers. A token
            classifier takes one sequence class, as `Rules.tagging` makes.
        every_token: Whether the rules run over all subwords in a pipeline, and not over the first of each word. Set it
            if every subword has a label in training.

    Returns:
        The model, which now has `rules`.

    >>> import transformers
    >>> config = transformers.BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9, num_labels=2)
    >>> model = add_rules(transformers.BertForSequenceClassification(config), Rules("label cat, pet; cat; cat -> pet"))
    >>> model.eval()(torch.tensor([[1, 2]])).logits > 0
    tensor([[True, True]])
    """
    _require_head(model, rules)
    config: Any = model.config
    names = _label_names(config.id2label, rules)
    config.id2label = dict(enumerate(names))
    config.label2id = {name: column for column, name in enumerate(names)}
    if not rules.layout.sequence:
        single = rules.layout.single_class
        config.problem_type = "single_label_classification" if single else "multi_label_classification"
    store_rules(config, rules, every_token)
    extend(model, RuledClassifier)
    vars(model).update(_rules=rules)
    return model


def word_starts(encoding: Any) -> Tensor:
    """Which tokens begin a word, for a token classifier that is called with no labels.

    Args:
        encoding: What a tokenizer returned, with rows of one length.

    Returns:
        Boolean [batch, tokens]: false for special tokens, padding and a word's later subwords.

    >>> import transformers
    >>> tokenizer = transformers.BertTokenizer({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "yo": 3, "##rk": 4})
    >>> word_starts(tokenizer(["york"]))
    tensor([[False,  True, False, False]])
    """
    rows = []
    for row in encoding.encodings:
        words = row.word_ids
        before = [None, *words]
        rows.append([word is not None and word != before[position] for position, word in enumerate(words)])
    return torch.tensor(rows, dtype=torch.bool)


class RuledClassifier(Extension):
    """What `add_rules` puts in front of a model's class."""

    # The loss is a mean over its own batch, so `Trainer` must divide it by the steps that it accumulates.
    accepts_loss_kwargs = False
    _rules: Rules
    config: Any
    training: bool

    @property
    def rules(self) -> Rules:
        """The model's rules. To change them, call `add_rules` again, so that the saved ones change too."""
        return self._rules

    def forward(
        self,
        *args: Any,
        labels: Tensor | None = None,
        word_starts: Tensor | None = None,
        apply_rules: bool = True,
        **kwargs: Any,
    ) -> Any:
        """The model's own `forward`, with the rules in its loss and logits.

        Args:
            labels: An assignment, with -100 for what is unknown.
            word_starts: Boolean [batch, tokens]: the tokens that the rules run over. By default, those with a label.
            apply_rules: False gives the network's own logits and loss.
        """
        network = super().forward  # type: ignore[misc]
        if len(args) > 1:  # the labels may be among them
            named = dict(zip(inspect.signature(network).parameters, args, strict=False))
            labels = named.pop("labels", labels)
            kwargs |= named
            args = ()
        if not apply_rules:
            return network(*args, labels=labels, **kwargs)
        if self.training:  # adapters are added after the rules, and nothing tells the model
            guard_adapters(self)
        as_dict = kwargs.pop("return_dict", None)
        if as_dict is None:
            as_dict = self.config.return_dict
        output = network(*args, return_dict=True, **kwargs)

        logits = output.logits
        mask = None
        if self.rules.layout.sequence:
            if word_starts is not None:
                mask = word_starts.to(logits.device, torch.bool)
            elif labels is not None:
                mask = labels.to(logits.device) != NO_LABEL
        loss = None if labels is None else self._mean_loss(logits, labels.to(logits.device), mask)
        if not (self.training and torch.is_grad_enabled()):
            logits = self._answer(logits, mask)
        output = replace(output, loss=loss, logits=logits)
        return output if as_dict else output.to_tuple()

    def _mean_loss(self, logits: Tensor, labels: Tensor, mask: Tensor | None) -> Tensor:
        """On the scale of the model's own loss, so that learning rates and clipping carry over."""
        if self.rules.layout.single_class and labels.shape == (len(logits), 1) and mask is None:
            labels = labels[:, 0]
        elif self.rules.width == 1 and labels.ndim == 1:
            labels = labels[:, None]
        total = ConditionalLoss(self.rules, reduction="sum")(logits.float(), labels, mask=mask)
        return total / (labels != NO_LABEL).sum().clamp(min=1)

    def _answer(self, logits: Tensor, mask: Tensor | None) -> Tensor:
        if self.rules.layout.sequence and mask is None:
            raise InputError(
                "This model's rules run over words, so it must be told which tokens begin one.",
                hint="Use logicnet.hf.pipeline, or pass labels, or word_starts=logicnet.hf.word_starts(encoding).",
            )
        return answer_logits(self.rules, logits.float(), mask)


def answer_logits(rules: Rules, logits: Tensor, mask: Tensor | None) -> Tensor:
    """Logits of the teacher's marginals, moved just enough that reading each output on its own gives its mode.

    The likeliest value of each output need not make a valid answer together, and an argmax is all that metrics and
    pipelines take. Masked positions keep their logits.
    """
    teacher = rules.teacher(logits, mask=mask)
    marginals = teacher.marginals
    index = layout_index_of(rules.layout)
    scores = marginals.clamp(min=SMALLEST).log()
    if rules.layout.single_class:
        chosen = index.one_hot(teacher.mode[..., None])
        rival = scores.masked_fill(chosen, -torch.inf).amax(-1, keepdim=True)
        scores = torch.where(chosen, scores.maximum(rival + LEAD), scores)
    else:
        odds = scores - (1 - marginals).clamp(min=SMALLEST).log()
        scores = torch.where(index.one_hot(teacher.mode), odds.clamp(min=LEAD), odds.clamp(max=-LEAD))
    if mask is None:
        return scores
    return torch.where(mask[..., None], scores, logits)


def _require_head(model: Any, rules: Rules) -> None:
    if not isinstance(rules, Rules):
        raise InputError(Option("rules"), f" should be a logicnet.Rules; got {type(rules).__name__}.")
    classes = [kind.__name__ for kind in type(model).__mro__]
    for_tokens = any(name.endswith("ForTokenClassification") for name in classes)
    for_texts = any(name.endswith("ForSequenceClassification") for name in classes)
    if not hasattr(model, "config_class") or hasattr(model, "peft_config") or not (for_tokens or for_texts):
        raise InputError(
            f"{classes[0]} is not a plain token or sequence classifier of transformers.",
            hint="Load one with AutoModelForTokenClassification or AutoModelForSequenceClassification.",
        )
    layout = rules.layout
    if unserved := layout.of_kind("given", "link", "number"):
        raise RuleError(
            f'The rules declare the {unserved[0].kind} "{unserved[0].name}", but a saved classifier reads only text '
            "and gives only labels.",
            hint="Use ConditionalLoss and rules.predict on the model's logits.",
        )
    if for_tokens and not (layout.sequence and layout.single_class):
        raise RuleError('A token classifier takes rules with one output such as "class tag[*]", as Rules.tagging has.')
    if for_texts and layout.sequence:
        raise RuleError(f"{classes[0]} labels a whole text, so its rules cannot have a [*] axis.")
    if model.config.num_labels != rules.width:
        raise RuleError(
            f"The model has {model.config.num_labels} labels, and the rules {rules.width} columns.",
            hint="Load the model with num_labels=rules.width.",
        )
    rules.engine  # noqa: B018 - raises now if the teacher cannot serve these rules


def _label_names(id2label: dict[int, str], rules: Rules) -> list[str]:
    """The model's names for its labels, or the rules' if it has none. A name in both must be in the same column."""
    declared = rules.columns
    if rules.layout.single_class:
        declared = [str(value) for value in rules.layout.outputs[0].values]
    own = [id2label[column] for column in range(rules.width)]
    if own == [f"LABEL_{column}" for column in range(rules.width)]:
        return declared
    columns = {name: column for column, name in enumerate(declared)}
    for column, name in enumerate(own):
        if columns.get(name, column) != column:
            raise RuleError(
                f'"{name}" is label {column} of the model, but column {columns[name]} of the rules.',
                hint="Declare the labels in the order of the model's id2label.",
            )
    return own
