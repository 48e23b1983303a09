"""Words to a vector for each word: learned from scratch, started from GloVe, or from a Hugging Face model."""

import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from logicnet._words import split_at_marks, split_words
from logicnet.errors import InputError, Option, require
from logicnet.io.files import PathLike
from logicnet.io.vectors import read_vectors
from logicnet.models.hugging_face import load_encoder

SPELLING_BUCKETS = 8192
SPELLING_WIDTH = 32
SPELLING_CLUES = 4
MAX_WINDOW = 512  # tokens that a pretrained encoder reads at a time
PADDING, UNSEEN, FIRST_WORD = 0, 1, 2  # rows of a word table
NO_WORD = -1  # the word of a marker such as [CLS], and of padding

Size = Annotated[int, msgspec.Meta(ge=1, le=2**31)]


def require_distinct(names: Sequence[str], field: str) -> None:
    """Refuse a saved vocabulary that has an entry twice."""
    if len(set(names)) < len(names):
        raise ValueError(f"`{field}` has an entry twice")


class WordTableSettings(msgspec.Struct, tag="table", tag_field="kind"):
    """What rebuilds a `WordTable`.

    Attributes:
        learned: The words of the training texts.
        fixed: Other words, which only have a start vector.
        width: The length of a word's vector.
        spelling: Whether a vector for the word's shape, prefix and suffixes is added.
        keeps_marks: Whether vowel signs stay in their words. It is absent from format version 1, where they did not.
    """

    learned: list[str]
    fixed: list[str]
    width: Size
    spelling: bool
    keeps_marks: bool = False

    def __post_init__(self) -> None:
        require_distinct(self.learned, "learned")
        require_distinct(self.fixed, "fixed")


class PretrainedSettings(msgspec.Struct, tag="pretrained", tag_field="kind"):
    """What rebuilds a `PretrainedEncoder`.

    Attributes:
        model: The Hugging Face configuration.
        tokenizer: The tokenizer, as JSON.
        window: The tokens that are read at a time, without markers.
        keeps_marks: As in `WordTableSettings`.
        running_text: Whether the tokenizer is given whole texts, and not words.
    """

    model: dict[str, Any]
    tokenizer: str
    window: Size
    keeps_marks: bool = False
    running_text: bool = False


WordEncoderSettings = WordTableSettings | PretrainedSettings


class WordEncoder(nn.Module, ABC):
    """`encoder([encoder.prepare(words), ...])` is [batch, longest, width], with zeros past each text's end.

    Attributes:
        width: The length of a word's vector.
        contextual: Whether a vector has already read the words around it. Such an encoder wants a rate near 5e-5.
        settings: With the state dict, all that `restore_encoder` needs.
    """

    width: int
    contextual: bool
    settings: WordEncoderSettings

    def split(self, text: str) -> list[str]:
        """The words of a text, cut as those of the training texts were."""
        if self.settings.keeps_marks:
            return split_words(text)
        return split_at_marks(text)

    @abstractmethod
    def prepare(self, words: Sequence[str]) -> Any:
        """Do the string work for one text. Keep the result between epochs."""


def build_encoder(
    texts: Iterable[Sequence[str]],
    vectors: PathLike | None = None,
    model: str | None = None,
    width: int = 64,
    spelling: bool = False,
) -> WordEncoder:
    """An untrained encoder. With no `vectors` or `model`, nothing is read or fetched.

    Args:
        texts: The training texts, each a list of words.
        vectors: A GloVe file to start from.
        model: A Hugging Face name or folder.
        width: The length of a word's vector, if neither of those settles it.
        spelling: Add each word's letter case, prefix and suffixes, which is what tells a tagger about unseen words.

    >>> encoder = build_encoder([["a", "dog"], ["a", "cat"]], width=8)
    >>> encoder([encoder.prepare(["a", "big", "dog"])]).shape
    torch.Size([1, 3, 8])
    """
    require_one_source(vectors, model)
    if model is not None:
        return PretrainedEncoder.fetch(model)
    counts = Counter(word.lower() for words in texts for word in words)
    found: dict[str, np.ndarray] = {}
    if vectors is not None:
        for word, vector in read_vectors(vectors, counts).items():
            found.setdefault(word.lower(), vector)
            width = len(vector)
    # A word seen once, with no vector, teaches the model what to do with words that it has never seen.
    learned = sorted(word for word, count in counts.items() if count > 1 or word in found)
    fixed = sorted(found.keys() - counts.keys())
    table = WordTable(WordTableSettings(learned, fixed, width, spelling, keeps_marks=True))
    if found:
        start = np.stack([found.get(word, np.zeros(width, np.float32)) for word in (*learned, *fixed)])
        table.start[FIRST_WORD:] = torch.from_numpy(start)
        nn.init.zeros_(table.change.weight)
    return table


def require_one_source(vectors: PathLike | None, model: str | None) -> None:
    """Refuse word vectors together with a pretrained encoder."""
    if vectors is not None and model is not None:
        raise InputError("Give ", Option("vectors"), " or ", Option("encoder"), ", not both.")


def restore_encoder(settings: WordEncoderSettings) -> WordEncoder:
    """An encoder of the saved shape, ready for `load_state_dict`."""
    if isinstance(settings, WordTableSettings):
        return WordTable(settings)
    return PretrainedEncoder(settings)


def _character_shape(character: str) -> str:
    if character.isupper():
        return "A"
    if character.isalpha():
        return "a"
    if character.isdigit():
        return "0"
    return character


@lru_cache(maxsize=200_000)
def _spelling_buckets(word: str) -> list[int]:
    """Hashes of the word's shape, such as "Aaa00", of its prefix and of two suffixes. Bucket 0 is padding."""
    shape = re.sub(r"(.)\1+", r"\1\1", "".join(map(_character_shape, word)))
    lower = word.lower()
    clues = "s" + shape, "p" + lower[:3], "2" + lower[-2:], "3" + lower[-3:]
    return [1 + zlib.crc32(clue.encode(errors="replace")) % (SPELLING_BUCKETS - 1) for clue in clues]


class WordTable(WordEncoder):
    """A fixed start vector for each word, plus a learned change for the words of the training texts."""

    contextual = False
    start: Tensor

    def __init__(self, settings: WordTableSettings) -> None:
        super().__init__()
        self.settings = settings
        self.width = settings.width
        self.ids = {word: row for row, word in enumerate((*settings.learned, *settings.fixed), FIRST_WORD)}
        self.register_buffer("start", torch.zeros(FIRST_WORD + len(self.ids), settings.width))
        self.change = nn.Embedding(FIRST_WORD + len(settings.learned), settings.width, padding_idx=PADDING)
        self.change.weight.data *= 0.1
        self.spelling: nn.Embedding | None = None
        if settings.spelling:
            self.spelling = nn.Embedding(SPELLING_BUCKETS, SPELLING_WIDTH, padding_idx=PADDING)
            self.spelling.weight.data *= 0.1
            self.width += SPELLING_WIDTH

    def prepare(self, words: Sequence[str]) -> Tensor:
        """For each word its row, and then any spelling buckets."""
        rows = [self.ids.get(word.lower(), UNSEEN) for word in words]
        if self.spelling is None:
            return torch.tensor(rows, dtype=torch.long).reshape(len(words), 1)
        ids = [[row, *_spelling_buckets(word)] for row, word in zip(rows, words, strict=True)]
        return torch.tensor(ids, dtype=torch.long).reshape(len(words), 1 + SPELLING_CLUES)

    def forward(self, prepared: Sequence[Tensor]) -> Tensor:
        ids = pad_sequence(list(prepared), batch_first=True).to(self.start.device)
        words = ids[..., 0]
        is_learned = words < self.change.num_embeddings
        vectors = self.start[words] + self.change(words.where(is_learned, PADDING))
        if self.spelling is None:
            return vectors
        return torch.cat([vectors, self.spelling(ids[..., 1:]).sum(-2)], -1)


class TokenWindows(NamedTuple):
    """A text of `length` words. Each window has its token ids, with markers, and the word that each belongs to."""

    length: int
    ids: list[Tensor]
    words: list[Tensor]


class PretrainedEncoder(WordEncoder):
    """A Hugging Face encoder. A word's vector is the mean over its tokens, and long texts are read in windows."""

    contextual = True
    settings: PretrainedSettings

    def __init__(self, settings: PretrainedSettings, network: nn.Module | None = None) -> None:
        super().__init__()
        transformers = require("transformers", "transformers")
        self.settings = settings
        self.tokenizer = require("tokenizers", "transformers").Tokenizer.from_str(settings.tokenizer)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        shape = transformers.CONFIG_MAPPING[settings.model["model_type"]].from_dict(settings.model)
        self.network = network or transformers.AutoModel.from_config(shape, dtype=torch.float32)
        self.width = shape.hidden_size
        self.pad = shape.pad_token_id or 0
        # The markers that the tokenizer puts around any text, such as [CLS] and [SEP].
        probe = self.tokenizer.encode(["a"], is_pretokenized=True)
        inner = [at for at, word in enumerate(probe.word_ids) if word is not None]
        self.opening = probe.ids[: inner[0]]
        self.closing = probe.ids[inner[-1] + 1 :]

    @classmethod
    def fetch(cls, name: str, running_text: bool = False) -> "PretrainedEncoder":
        """Load a model by its hub name or its folder, for `prepare`, or with `running_text` for `prepare_text`."""
        return cls.of(*load_encoder(name, for_words=not running_text), running_text)

    @classmethod
    def of(cls, tokenizer: Any, network: Any, running_text: bool) -> "PretrainedEncoder":
        """Wrap a tokenizer and a network of transformers that are loaded already."""
        shape = {key: value for key, value in network.config.to_dict().items() if key != "_name_or_path"}
        positions = getattr(network.config, "max_position_embeddings", MAX_WINDOW)
        window = min(tokenizer.model_max_length, positions, MAX_WINDOW) - 4  # room for markers, and RoBERTa's offset
        settings = PretrainedSettings(
            shape, tokenizer.backend_tokenizer.to_str(), window, keeps_marks=True, running_text=running_text
        )
        return cls(settings, network)

    def prepare(self, words: Sequence[str]) -> TokenWindows:
        tokens = self.tokenizer.encode(list(words), is_pretokenized=True, add_special_tokens=False)
        return self._windows(len(words), tokens.ids, tokens.word_ids)

    def prepare_text(self, text: str) -> TokenWindows:
        """The tokenizer's own tokens for a whole text. Each counts as a word."""
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        return self._windows(len(ids), ids, list(range(len(ids))))

    def _windows(self, length: int, ids: list[int], words: list[int]) -> TokenWindows:
        size = self.settings.window
        before = [NO_WORD] * len(self.opening)
        after = [NO_WORD] * len(self.closing)
        windows = TokenWindows(length, [], [])
        for start in range(0, max(len(ids), 1), size):
            windows.ids.append(torch.tensor(self.opening + ids[start : start + size] + self.closing, dtype=torch.long))
            windows.words.append(torch.tensor(before + words[start : start + size] + after, dtype=torch.long))
        return windows

    def forward(self, prepared: Sequence[TokenWindows]) -> Tensor:
        device = next(self.parameters()).device
        longest = max(text.length for text in prepared)

        def stacked(windows: Iterable[Tensor]) -> Tensor:
            return pad_sequence(list(windows), batch_first=True, padding_value=NO_WORD).to(device)

        ids = stacked(window for text in prepared for window in text.ids)
        words = stacked(window for text in prepared for window in text.words)
        rows = torch.tensor([row for row, text in enumerate(prepared) for _ in text.ids], device=device)
        is_padding = ids == NO_WORD
        output = self.network(input_ids=ids.masked_fill(is_padding, self.pad), attention_mask=~is_padding)
        # Each token is added to its word's place in the flattened [batch, longest].
        in_word = words != NO_WORD
        places = (words + longest * rows[:, None])[in_word]
        hidden = output.last_hidden_state[in_word]
        total = hidden.new_zeros(len(prepared) * longest, self.width).index_add(0, places, hidden)
        counts = torch.bincount(places, minlength=len(total)).clamp(min=1)
        return (total / counts[:, None]).unflatten(0, (len(prepared), longest))
