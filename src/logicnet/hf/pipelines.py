"""Pipelines that answer with the teacher's mode, in the forms of transformers' own."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import torch
from transformers import TextClassificationPipeline, TokenClassificationPipeline
from transformers.pipelines.token_classification import AggregationStrategy

from logicnet.errors import InputError, Option
from logicnet.hf.config import KEY
from logicnet.hf.words import token_windows, units_of_text, units_of_words
from logicnet.language.presets import SCHEMES

PREFIXES = set("".join(SCHEMES.values()))
OPENING = {"B", "S", "U"}
CLOSING = {"E", "L", "S", "U"}
RESERVED_POSITIONS = 2  # RoBERTa and its kin count positions from 2

Entity = dict[str, Any]


class RuledTextPipeline(TextClassificationPipeline):
    """Text classification. With several labels it lists the true ones, where transformers would give the likeliest."""

    def _forward(self, model_inputs: Any) -> dict[str, Any]:  # type: ignore[override]
        # Other outputs, such as XLNet's memories, cannot always be split by text.
        return {"logits": super()._forward(model_inputs)["logits"]}

    def postprocess(  # type: ignore[override]
        self, model_outputs: Any, function_to_apply: Any = None, top_k: Any = 1, _legacy: Any = True
    ) -> Any:
        if self.model.config.problem_type == "single_label_classification":
            return super().postprocess(model_outputs, function_to_apply, top_k, _legacy)
        top_k_given = not _legacy
        if top_k_given and top_k is not None:
            raise InputError(
                Option("top_k", top_k),
                " could cut a label that another needs.",
                hint="Leave it out for the true labels, or pass None for the score of every label.",
            )
        ranked = super().postprocess(model_outputs, function_to_apply, None, False)
        if top_k_given:
            return ranked
        return ranked[: int((model_outputs["logits"][0] > 0).sum())]


class RuledTokenPipeline(TokenClassificationPipeline):
    """Token classification that tags the words of a whole text at once, however many windows the model needs."""

    def _sanitize_parameters(  # type: ignore[override]
        self,
        ignore_labels: list[str] | None = None,
        aggregation_strategy: str | None = None,
        is_split_into_words: bool = False,
        stride: int | None = None,
        delimiter: str | None = None,
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if not getattr(self.tokenizer, "is_fast", False):
            raise InputError("The pipeline needs a tokenizer that reports offsets: one with a tokenizer.json.")
        reading, _, answering = super()._sanitize_parameters(
            ignore_labels=ignore_labels,
            aggregation_strategy=aggregation_strategy,  # type: ignore[arg-type]
            is_split_into_words=is_split_into_words,
            delimiter=delimiter,
        )
        if stride is not None:
            reading["stride"] = stride
        return reading, {}, answering

    def preprocess(  # type: ignore[override]
        self, sentence: Any, is_split_into_words: bool = False, delimiter: str = " ", stride: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """The model's inputs for each window. `tagged` marks the tokens whose logits are taken from it."""
        if not isinstance(sentence, list if is_split_into_words else str):
            raise InputError("A text should be a string, or a list of words with ", Option("is_split_into_words", True))
        tokenizer: Any = self.tokenizer
        inputs = tokenizer(sentence, is_split_into_words=is_split_into_words, truncation=False, verbose=False)
        encoding = inputs.encodings[0]
        every_token = getattr(self.model.config, KEY)["every_token"]
        if isinstance(sentence, str):
            text = sentence
            units = units_of_text(encoding, text, every_token)
        else:
            text = delimiter.join(sentence)
            units = units_of_words(encoding, sentence, delimiter, every_token)
        if not len(encoding):  # no text and no markers, but a model cannot read nothing
            inputs = tokenizer(".")
            encoding = inputs.encodings[0]

        # Each window gets the markers that stand before and after the whole text, such as [CLS] and [SEP].
        content = [token for token, word in enumerate(encoding.word_ids) if word is not None]
        tokens = range(content[0], content[-1] + 1) if content else range(0)
        size = self._longest_input() - (len(encoding) - len(tokens))
        overlap = size // 4 if stride is None else stride
        if not 0 <= overlap < size:
            raise InputError(Option("stride", stride), f" should be from 0 to {size - 1}, below the model's window.")
        tagged = {unit.token for unit in units}
        for read, kept in token_windows(tokens, size, overlap):
            positions = [*range(tokens.start), *read, *range(tokens.stop, len(encoding))]
            window = {name: torch.tensor([[values[token] for token in positions]]) for name, values in inputs.items()}
            yield {
                **window,
                "tagged": torch.tensor([[token in kept and token in tagged for token in positions]]),
                "text": text,
                "units": units,
                "is_last": read.stop == tokens.stop,
            }

    def _longest_input(self) -> int:
        tokenizer: Any = self.tokenizer
        positions = getattr(self.model.config, "max_position_embeddings", None)
        if positions and 0 < positions < tokenizer.model_max_length:
            return positions - RESERVED_POSITIONS
        return tokenizer.model_max_length

    def _forward(self, model_inputs: dict[str, Any]) -> dict[str, Any]:  # type: ignore[override]
        carried = {name: model_inputs.pop(name) for name in ("tagged", "text", "units", "is_last")}
        return {"logits": self.model(**model_inputs, apply_rules=False, return_dict=True).logits, **carried}

    def postprocess(  # type: ignore[override]
        self, all_outputs: Any, aggregation_strategy: Any = AggregationStrategy.NONE, ignore_labels: Any = None
    ) -> list[Entity]:
        """An entry for each word, or with any aggregation for each span: words already have one tag each."""
        text = all_outputs[0]["text"]
        units = all_outputs[0]["units"]
        if not units:
            return []
        logits = torch.cat([window["logits"][window["tagged"]] for window in all_outputs])
        model: Any = self.model
        teacher = model.rules.teacher(logits.float())
        tags = teacher.mode
        scores = teacher.marginals.gather(-1, tags[:, None])[:, 0]
        names = model.config.id2label
        words = [
            {"entity": names[tag], "score": score, "index": token, "word": text[start:end], "start": start, "end": end}
            for (token, start, end), tag, score in zip(units, tags.tolist(), scores.tolist(), strict=True)
        ]
        ignored = ["O"] if ignore_labels is None else ignore_labels
        if aggregation_strategy == AggregationStrategy.NONE:
            return [word for word in words if word["entity"] not in ignored]
        spans = _grouped(words, text, bare_prefixes="B" in names.values())
        return [span for span in spans if span["entity_group"] not in ignored]


def _grouped(words: list[Entity], text: str, bare_prefixes: bool) -> list[Entity]:
    """Words joined into spans under any tagging scheme. transformers' own grouping knows only B- and I-."""
    groups: list[tuple[str, list[Entity]]] = []
    open_type = None
    for word in words:
        prefix, kind = _prefix_and_type(word["entity"], bare_prefixes)
        if kind != open_type or prefix in OPENING:
            groups.append((kind, []))
        groups[-1][1].append(word)
        open_type = None if prefix in CLOSING else kind
    spans = []
    for kind, members in groups:
        start = members[0]["start"]
        end = members[-1]["end"]
        score = fmean(member["score"] for member in members)
        spans.append({"entity_group": kind, "score": score, "word": text[start:end], "start": start, "end": end})
    return spans


def _prefix_and_type(tag: str, bare_prefixes: bool) -> tuple[str, str]:
    """A tag outside every scheme, such as "O" or "NOUN", is its own type. A bare "B" or "I" has an empty one."""
    prefix = tag[:1].upper()
    has_type = tag[1:2] in ("-", "_")
    if prefix in PREFIXES and (has_type or (bare_prefixes and len(tag) == 1)):
        return prefix, tag[2:]
    return "", tag
