"""Opening a saved classifier with its rules, as a model or as a pipeline."""

import os
from typing import Any

from logicnet.errors import InputError, Option, require
from logicnet.hf.classifier import RuledClassifier, add_rules
from logicnet.hf.config import split_settings
from logicnet.io.files import PathLike
from logicnet.models.hugging_face import has_only_markers

# The keywords of `from_pretrained` that say where the files are.
LOCATION = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def from_pretrained(name: PathLike, *, model_class: Any = None, **options: Any) -> Any:
    """Load a classifier that was saved after `add_rules`. Only JSON and safetensors are read, and no code.

    Args:
        name: A folder, such as a checkpoint of `Trainer`, or a name on the hub.
        model_class: The model's class, if it is your own and not one of transformers.
        options: For transformers' `from_pretrained`, such as `dtype` or `revision`.

    Returns:
        The model with its rules, in evaluation mode.

    >>> import transformers
    >>> from logicnet import Rules
    >>> config = transformers.BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9)
    >>> add_rules(transformers.BertForSequenceClassification(config), Rules("label a, b; a -> b")).save_pretrained("m")
    >>> from_pretrained("m").rules.names
    ['a -> b']
    """
    transformers = require("transformers", "transformers")
    name = os.fspath(name)
    contents, _ = transformers.PreTrainedConfig.get_config_dict(name, **_location(options))
    saved, settings = split_settings(contents, name)
    try:
        rules = saved.compile()
    except InputError as error:
        raise error.prefixed(f'The rules in the config.json of "{name}": ') from None
    model_class = model_class or _architecture(settings, name)
    # As in transformers, a keyword that names a setting replaces it.
    config, others = model_class.config_class.from_dict(settings, return_unused_kwargs=True, **options)
    if "dtype" in options:
        others["dtype"] = options["dtype"]
    model = model_class.from_pretrained(name, config=config, **{"use_safetensors": True, **others})
    return add_rules(model, rules, every_token=saved.every_token)


def pipeline(model: Any, tokenizer: Any = None, *, model_kwargs: dict[str, Any] | None = None, **options: Any) -> Any:
    """A token or text classification pipeline, whichever the model is for, that never breaks a hard rule.

    Args:
        model: What `from_pretrained` takes, or a model that has rules. It is put in evaluation mode.
        tokenizer: A tokenizer, or where to load one from. By default, from where the model came.
        model_kwargs: For `from_pretrained`.
        options: For the pipeline, such as `device`, `batch_size`, `aggregation_strategy` or `stride`.

    >>> import transformers
    >>> from logicnet import Rules
    >>> tokenizer = transformers.BertTokenizer({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2})
    >>> config = transformers.BertConfig(hidden_size=12, num_hidden_layers=0, vocab_size=9)
    >>> rules = Rules("class mood: sad, glad; mood = glad")
    >>> model = add_rules(transformers.BertForSequenceClassification(config), rules)
    >>> pipeline(model, tokenizer)("any text")
    [{'label': 'glad', 'score': 1.0}]
    """
    model_kwargs = model_kwargs or {}
    if isinstance(model, str | os.PathLike):
        model = from_pretrained(model, **model_kwargs)
    if not isinstance(model, RuledClassifier):
        raise InputError("The model has no rules.", hint="Give it some with logicnet.hf.add_rules.")
    classifier: Any = model
    if tokenizer is None:
        tokenizer = classifier.name_or_path
        if not tokenizer:
            raise InputError("The model was not loaded from a folder, so ", Option("tokenizer"), " is needed.")
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _load_tokenizer(os.fspath(tokenizer), model.config, _location(model_kwargs))
    from logicnet.hf.pipelines import RuledTextPipeline, RuledTokenPipeline  # this needs transformers

    classifier.eval()
    if model.rules.layout.sequence:
        return RuledTokenPipeline(model=model, tokenizer=tokenizer, task="token-classification", **options)
    return RuledTextPipeline(model=model, tokenizer=tokenizer, task="text-classification", **options)


def _location(options: dict[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in LOCATION if key in options}


def _architecture(settings: dict[str, Any], name: str) -> Any:
    transformers = require("transformers", "transformers")
    architecture = str((settings.get("architectures") or [None])[0])
    found = getattr(transformers, architecture, None)
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise InputError(
            f'"{name}" holds a {architecture}, which is no model of transformers. Pass its class as ',
            Option("model_class"),
            ".",
        )
    return found


def _load_tokenizer(name: str, config: Any, location: dict[str, Any]) -> Any:
    transformers = require("transformers", "transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False, **location)
    if has_only_markers(tokenizer):
        raise InputError(
            f'"{name}" has no tokenizer. Save one there with save_pretrained, or pass ', Option("tokenizer"), "."
        )
    return tokenizer
