"""Reading a saved classifier of any of the three kinds."""

from typing import TYPE_CHECKING, Any

from logicnet.cyfa.classifiers import FrozenClassifier, GraphClassifier, NodeClassifier
from logicnet.cyfa.settings import KIND, checked_settings
from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.model_folder import open_model

if TYPE_CHECKING:
    from torch import nn

_CLASSIFIERS = {kind.SAVED_AS: kind for kind in (FrozenClassifier, NodeClassifier, GraphClassifier)}


def load(path: PathLike, backbone: "nn.Module | None" = None) -> Any:
    """Read a saved classifier.

    Args:
        path: A folder that `save` or `logicnet cyfa fit` wrote.
        backbone: For a model that was fitted on your own module, one of the same build, since a folder holds no
            code. The saved weights go into a copy of it.

    Returns:
        A fitted `FrozenClassifier`, `NodeClassifier` or `GraphClassifier`, whichever was saved.

    >>> import tempfile
    >>> model = FrozenClassifier().fit([[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/model")
    ...     load(f"{folder}/model").predict([[7.0]]).tolist()
    ['high']
    """
    with open_model(path, KIND) as saved:
        settings = checked_settings(saved)
        if settings.backbone == "module" and backbone is None:
            raise InputError(
                f"{path}: the model was fitted on a torch module: pass one like it as backbone= to logicnet.cyfa.load."
            )
        if settings.backbone != "module" and backbone is not None:
            raise InputError(f"{path}: the model takes no module as backbone= to logicnet.cyfa.load.")
        rules = None
        if settings.rules is not None:
            from logicnet.language.migration import migrate_rules
            from logicnet.rules import Rules

            text = migrate_rules(settings.rules) if saved.version == 1 else settings.rules
            rules = Rules(text, **settings.rule_options)
        return _CLASSIFIERS[settings.classifier].restore(settings, saved.arrays, rules, backbone)
