"""Text to a vector for each word: learned from scratch, started from GloVe, or from a Hugging Face model."""

import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from logicnet.errors import InputError, require
from logicnet.io.files import PathLike
from logicnet.io.vectors import read_vectors

# Scripts that leave no space between words are read a character at a time.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:['-]\w+)*|\S")
SPELLING_BUCKETS, SPELLING_WIDTH = 8192, 32


def split_words(text: str) -> list[str]:
    """Words and punctuation marks."""
    return _WORD.findall(text.replace("\u2019", "'"))


class WordEncoder(nn.Module, ABC):
    """`encoder([encoder.prepare(words), ...])` is [batch, longest, width], with zeros past each text's end.

    `prepare` does the string work, so keep its results between epochs. `config` is JSON, and with the state dict
    it is all that `restore_encoder` needs. A `contextual` encoder has already read the words around each word, and
    wants a learning rate near 5e-5.
    """

    width: int
    contextual: bool
    config: dict[str, Any]

    @abstractmethod
    def prepare(self, words: Sequence[str]) -> Any: ...


def build_encoder(
    texts: Iterable[Sequence[str]],
    vectors: PathLike | None = None,
    model: str | None = None,
    width: int = 64,
    spelling: bool = False,
) -> WordEncoder:
    """An encoder for the training `texts`, each a list of words. With no `vectors` or `model`, nothing is fetched.

    `spelling` adds each word's letter case, prefix and suffixes, which is what tells a tagger about unseen words.
    """
    if model is not None:
        if vectors is not None:
            raise InputError("Give word vectors or an encoder, not both.")
        return Pretrained.fetch(model)
    counts = Counter(word.lower() for words in texts for word in words)
    found = {} if vectors is None else read_vectors(vectors, counts)
    found = {word.lower(): vector for word, vector in reversed(found.items())}
    # A word seen once, with no vector, teaches the model what to do with words that it has never seen.
    learned = sorted(word for word, count in counts.items() if count > 1 or word in found)
    fixed = sorted(found.keys() - counts.keys())
    width = len(next(iter(found.values()))) if found else width
    table = WordTable({"kind": "table", "learned": learned, "fixed": fixed, "width": width, "spelling": spelling})
    if found:
        start = np.stack([found.get(word, np.zeros(width, np.float32)) for word in (*learned, *fixed)])
        table.start[2:] = torch.from_numpy(start)
        nn.init.zeros_(table.change.weight)
    return table


def restore_encoder(config: dict[str, Any]) -> WordEncoder:
    """An encoder of the saved shape, ready for `load_state_dict`."""
    return WordTable(config) if config["kind"] == "table" else Pretrained(config)


@lru_cache(maxsize=200_000)
def _spelling(word: str) -> list[int]:
    shape = "".join("A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    lower = word.lower()
    clues = "s" + re.sub(r"(.)\1+", r"\1\1", shape), "p" + lower[:3], "2" + lower[-2:], "3" + lower[-3:]
    return [1 + zlib.crc32(clue.encode(errors="replace")) % (SPELLING_BUCKETS - 1) for clue in clues]


class WordTable(WordEncoder):
    """A fixed start vector for each word, plus a learned change for the words of the training texts."""

    contextual = False
    start: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        # Row 0 is padding and row 1 is any other word.
        self.ids = {word: i for i, word in enumerate((*config["learned"], *config["fixed"]), 2)}
        self.register_buffer("start", torch.zeros(2 + len(self.ids), config["width"]))
        self.change = nn.Embedding(2 + len(config["learned"]), config["width"], padding_idx=0)
        self.spelling = nn.Embedding(SPELLING_BUCKETS, SPELLING_WIDTH, padding_idx=0) if config["spelling"] else None
        self.width = config["width"] + SPELLING_WIDTH * config["spelling"]
        for table in self.children():
            table.get_parameter("weight").data *= 0.1

    def prepare(self, words: Sequence[str]) -> Tensor:
        rows = [[self.ids.get(word.lower(), 1), *(_spelling(word) if self.spelling else ())] for word in words]
        return torch.tensor(rows, dtype=torch.long).reshape(len(words), 5 if self.spelling else 1)

    def forward(self, prepared: Sequence[Tensor]) -> Tensor:
        ids = pad_sequence(list(prepared), batch_first=True).to(self.start.device)
        words = ids[..., 0]
        vectors = self.start[words] + self.change(words * (words < self.change.num_embeddings))
        return torch.cat([vectors, self.spelling(ids[..., 1:]).sum(-2)], -1) if self.spelling else vectors


class Pretrained(WordEncoder):
    """A Hugging Face encoder. A word's vector is the mean over its subwords, and long texts are read in windows."""

    contextual = True

    def __init__(self, config: dict[str, Any], network: nn.Module | None = None) -> None:
        super().__init__()
        transformers = require("transformers", "transformers")
        self.config = config
        self.tokenizer = require("tokenizers", "transformers").Tokenizer.from_str(config["tokenizer"])
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        shape = transformers.CONFIG_MAPPING[config["model"]["model_type"]].from_dict(config["model"])
        self.network = network or transformers.AutoModel.from_config(shape, dtype=torch.float32)
        self.width, self.pad = shape.hidden_size, shape.pad_token_id or 0
        probe = self.tokenizer.encode(["a"], is_pretokenized=True)
        inner = [i for i, word in enumerate(probe.word_ids) if word is not None]
        self.opening, self.closing = probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]

    @classmethod
    def fetch(cls, name: str) -> "Pretrained":
        """Load a model by its hub name or its folder. Only safetensors weights are read, and none of its code runs."""
        transformers = require("transformers", "transformers")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True, trust_remote_code=False)
            # With use_kernels, moving to a GPU would fetch compiled code from the hub and run it.
            network = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, use_kernels=False, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            raise InputError(f'The encoder "{name}" could not be loaded: {str(error).splitlines()[0]}') from error
        if network.config.is_encoder_decoder:
            raise InputError(f'"{name}" is an encoder-decoder. Choose an encoder, such as a BERT or a RoBERTa.')
        shape = {key: value for key, value in network.config.to_dict().items() if key != "_name_or_path"}
        window = min(tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", 512), 512) - 4
        config = {"kind": "pretrained", "model": shape, "tokenizer": tokenizer.backend_tokenizer.to_str()}
        return cls({**config, "window": window}, network)

    def prepare(self, words: Sequence[str]) -> tuple[int, list[tuple[Tensor, Tensor]]]:
        """The number of words, and for each window its subword ids and the word of each (-1 for markers)."""
        pieces = self.tokenizer.encode(list(words), is_pretokenized=True, add_special_tokens=False)
        ids, owners, size = pieces.ids, pieces.word_ids, self.config["window"]
        windows = [
            (
                torch.tensor([*self.opening, *ids[start : start + size], *self.closing], dtype=torch.long),
                torch.tensor([-1] * len(self.opening) + owners[start : start + size] + [-1] * len(self.closing)),
            )
            for start in range(0, max(len(ids), 1), size)
        ]
        return len(words), windows

    def forward(self, prepared: Sequence[tuple[int, list[tuple[Tensor, Tensor]]]]) -> Tensor:
        device, longest = next(self.parameters()).device, max(length for length, _ in prepared)
        windows = [(row, *window) for row, (_, some) in enumerate(prepared) for window in some]
        ids = pad_sequence([window[1] for window in windows], batch_first=True, padding_value=-1).to(device)
        owners = pad_sequence([window[2] for window in windows], batch_first=True, padding_value=-1).to(device)
        hidden = self.network(input_ids=ids.masked_fill(ids < 0, self.pad), attention_mask=ids >= 0).last_hidden_state
        cells = (owners + longest * torch.tensor([window[0] for window in windows], device=device)[:, None])[
            owners >= 0
        ]
        total = hidden.new_zeros(len(prepared) * longest, self.width).index_add(0, cells, hidden[owners >= 0])
        counts = torch.bincount(cells, minlength=len(total)).clamp(min=1)
        return (total / counts[:, None]).unflatten(0, (len(prepared), longest))
