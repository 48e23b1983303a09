"""A Hugging Face encoder as the backbone for text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from logicnet.cyfa.modules import evaluating
from logicnet.errors import InputError, listing, require
from logicnet.models.hugging_face import has_only_markers
from logicnet.models.text_encoders import PooledEncoder, WordReaderSettings, restore_text_encoder
from logicnet.models.word_encoders import PretrainedEncoder

BATCH_TOKENS = 4096  # with padding; attention takes memory for each pair of tokens in a text
TEXT_KEYS = ("text", "sentence")


def text_encoder(backbone: Any, tokenizer: Any) -> PooledEncoder:
    """An encoder of whole texts, from a hub name, a folder, a transformers model or a pipeline."""
    if isinstance(backbone, PooledEncoder):
        return backbone
    if isinstance(backbone, str):
        return PooledEncoder(PretrainedEncoder.fetch(backbone, running_text=True))
    if not isinstance(backbone, nn.Module):  # a pipeline
        tokenizer = tokenizer or backbone.tokenizer
        backbone = backbone.model
    if backbone.config.model_type not in require("transformers", "transformers").CONFIG_MAPPING:
        raise InputError(
            "The model has code of its own, which a saved folder cannot hold.",
            hint="Pass a function from a list of texts to their vectors.",
        )
    if tokenizer is None:
        tokenizer = _tokenizer_beside(backbone)
    return PooledEncoder(PretrainedEncoder.of(tokenizer, _encoding_part(backbone.base_model), running_text=True))


def _encoding_part(network: Any) -> Any:
    """The network, or of a T5 or a BART the encoder."""
    if type(network.config) in require("transformers", "transformers").MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return network.get_encoder()
    return network


def _tokenizer_beside(network: Any) -> Any:
    """The tokenizer from the place that a model was loaded from."""
    missing = InputError("No tokenizer was found where the model came from.", hint="Pass one as tokenizer=.")
    if not network.name_or_path:
        raise missing
    try:
        tokenizer = require("transformers", "transformers").AutoTokenizer.from_pretrained(
            network.name_or_path, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise missing from error
    if has_only_markers(tokenizer):
        raise missing
    return tokenizer


def restore_encoder(settings: dict[str, Any] | None, weight_names: Iterable[str]) -> nn.Module:
    """An encoder of the saved shape, ready for its weights."""
    pooled: Any = restore_text_encoder(msgspec.convert(settings, WordReaderSettings))
    network = _encoding_part(pooled.encoder.network)
    # Under many a task's head, the model has no pooler. It is not used here.
    if hasattr(network, "pooler") and not any(".pooler." in name for name in weight_names):
        network.pooler = None
    pooled.encoder.network = network
    return pooled


def as_texts(batch: Any) -> list[str]:
    """The texts of a batch: its items, its only column, or the column under one of TEXT_KEYS."""
    if isinstance(batch, Mapping) or hasattr(batch, "columns"):
        names = list(batch)
        name = names[0] if len(names) == 1 else next((key for key in TEXT_KEYS if key in names), None)
        if name is None:
            raise InputError(f'x has the columns {listing(names)}. A text model reads one: name it "text".')
        batch = batch[name]
    if isinstance(batch, np.ndarray) and batch.shape[1:] == (1,):
        batch = batch[:, 0]
    texts = list(batch)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"A text model reads text, and x holds {text!r:.40}.", hint='Write "" for a missing text.')
    return [str(text) for text in texts]


@torch.no_grad()
def embed_texts(encoder: Any, texts: Sequence[str]) -> np.ndarray:
    """Float32 [texts, width]: the mean of each text's token vectors. A long text is read in windows."""
    prepared = [encoder.prepare(text) for text in texts]
    vectors = np.empty((len(texts), encoder.width), np.float32)
    with evaluating(encoder):
        for rows in _like_lengths([encoder.length(text) for text in prepared]):
            vectors[rows] = encoder([prepared[row] for row in rows]).float().numpy(force=True)
    return vectors


def _like_lengths(lengths: list[int]) -> Iterator[list[int]]:
    """Groups of texts that need little padding, and fill at most BATCH_TOKENS with it."""
    group: list[int] = []
    for row in np.argsort(lengths, kind="stable").tolist():
        if group and (len(group) + 1) * lengths[row] > BATCH_TOKENS:
            yield group
            group = []
        group.append(row)
    yield group
