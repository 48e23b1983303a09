"""Loading a Hugging Face encoder whole, or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from logicnet.errors import InputError, listing, require


def load_encoder(name: str, for_words: bool) -> tuple[Any, Any]:
    """A model's tokenizer and network. Only safetensors weights are read, and none of the model's code runs.

    Args:
        name: A hub name or a folder.
        for_words: Whether the tokenizer will be given words. RoBERTa's must then put a space before each.

    Raises:
        InputError: A part of the model is missing or damaged, so that training would start from random weights.
    """
    transformers = require("transformers", "transformers")
    spacing = {"add_prefix_space": True} if for_words else {}
    try:
        with _quiet(transformers.logging):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, **spacing)
            network, loading = transformers.AutoModel.from_pretrained(
                name,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,  # or moving to a GPU would fetch compiled code from the hub and run it
                dtype=torch.float32,
                ignore_mismatched_sizes=True,  # which are then listed, and refused below by name
                output_loading_info=True,
            )
    except MemoryError:
        raise
    except Exception as error:  # the hub, tokenizers and safetensors each have error classes of their own
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f'The encoder "{name}" could not be loaded: {reason}') from error
    if network.config.is_encoder_decoder:
        raise InputError(f'"{name}" is an encoder-decoder.', hint="Choose an encoder, such as a BERT or a RoBERTa.")
    _require_weights(name, loading)
    _require_vocabulary(name, tokenizer, network)
    return tokenizer, network


def _require_weights(name: str, loading: dict[str, Any]) -> None:
    unloaded = {*loading["missing_keys"], *(entry[0] for entry in loading["mismatched_keys"])}
    # The pooler is never read, and a masked language model or a tagger is saved without one.
    needed = sorted(key for key in unloaded if "pooler" not in key.split("."))
    if needed:
        raise InputError(
            f'The encoder "{name}" has no weights of the right name and shape for {listing(needed, most=3)}, which '
            "would start at random.",
            hint="Save the model again with save_pretrained, or choose another.",
        )


def has_only_markers(tokenizer: Any) -> bool:
    """Whether a tokenizer reads every word as unknown. transformers builds such a one where the files are missing."""
    return len(tokenizer) <= len(set(tokenizer.all_special_ids))


def _require_vocabulary(name: str, tokenizer: Any, network: Any) -> None:
    if not hasattr(tokenizer, "backend_tokenizer") or has_only_markers(tokenizer):
        raise InputError(
            f'The encoder "{name}" has no tokenizer.json.', hint="Save its tokenizer there with save_pretrained."
        )
    rows = network.get_input_embeddings().weight.shape[0]
    if len(tokenizer) > rows:
        raise InputError(f'The tokenizer of "{name}" has {len(tokenizer):,} tokens, and its network only {rows:,}.')


@contextmanager
def _quiet(logging: ModuleType) -> Iterator[None]:
    """Silence transformers inside the block. What it would warn of is checked here."""
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
