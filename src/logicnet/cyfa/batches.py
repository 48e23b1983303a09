"""Reading rows a batch at a time, from memory or from a stream, and keeping their features in memory or on disk."""

import errno
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from logicnet.cyfa.inputs import as_array, is_data
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.errors import InputError, listing
from logicnet.tensors.plain import is_tensor

LABEL_KEYS = ("label", "labels", "target", "y")
MEMORY_BYTES = 2**28  # features past this size go to a temporary file

Batch = tuple[Any, Any]  # inputs, and their labels or None


def is_stream(x: Any) -> bool:
    """Whether `x` is read in one pass: a `DataLoader`, a `Dataset` or another iterable, as opposed to an array."""
    if isinstance(x, list | tuple | str | Mapping) or sparse.issparse(x) or hasattr(x, "__array__"):
        return False
    return hasattr(x, "__iter__") or hasattr(x, "__getitem__")


def as_indexable(x: Any) -> Any:
    """Rows in memory, in a form that `take` reads: a list, an array, a tensor, a table or a dict of those."""
    if isinstance(x, str) or not (hasattr(x, "__len__") or hasattr(x, "__array__")) or getattr(x, "ndim", 1) == 0:
        raise InputError(f"x must have a row for each example; got one {type(x).__name__}.", hint="Put it in a list.")
    if sparse.issparse(x):
        x = sparse.csr_array(x)
    elif isinstance(x, Mapping):
        x = dict(x)
        if len({count_rows(column) for column in x.values()}) != 1:
            raise InputError(f"The entries of x must have the same number of rows; it has {listing(x) or 'none'}.")
    elif not hasattr(x, "__len__"):
        x = np.asarray(x)
    if not count_rows(x):
        raise InputError("x has no rows.")
    return x


def count_rows(x: Any) -> int:
    """The rows of a batch, or of what `as_indexable` gave."""
    if isinstance(x, Mapping):
        return count_rows(next(iter(x.values())))
    if isinstance(x, Arguments):
        return count_rows(x[0])
    if is_data(x):
        return x.num_graphs
    return x.shape[0] if sparse.issparse(x) else len(x)


def take(x: Any, rows: np.ndarray) -> Any:
    """Some rows of what `as_indexable` gave, in the same form."""
    if isinstance(x, Mapping):
        return {name: take(column, rows) for name, column in x.items()}
    if isinstance(x, list | tuple):
        return [x[row] for row in rows]
    return x.iloc[rows] if hasattr(x, "iloc") else x[rows]


def row_batches(x: Any, rows: np.ndarray | None, size: int) -> Iterator[Any]:
    """Batches of `rows`, or of all rows, of what `as_indexable` gave."""
    if rows is None:
        rows = np.arange(count_rows(x))
    for start in range(0, len(rows), size):
        yield take(x, rows[start : start + size])


class Arguments(tuple):
    """A batch of several inputs, which the backbone takes as separate arguments."""


def stream_batches(stream: Any, size: int, in_order: bool) -> Iterator[Batch]:
    """One pass over a stream.

    Args:
        stream: A `DataLoader`, which gives batches. Anything else gives single examples.
        size: Examples in a batch.
        in_order: Whether the caller matches the rows to something else by their position.
    """
    data = sys.modules.get("torch.utils.data")
    if data is not None and isinstance(stream, data.DataLoader):
        yield from map(_inputs_and_labels, _unshuffled(stream, in_order))
        return
    examples = _examples(stream)
    while chunk := list(islice(examples, size)):
        inputs, labels = zip(*(_inputs_and_labels(example, single=True) for example in chunk), strict=True)
        yield _collated(inputs), None if all(label is None for label in labels) else _label_array(labels)


def _examples(stream: Any) -> Iterator[Any]:
    if hasattr(stream, "__iter__"):
        return iter(stream)
    if not hasattr(stream, "__len__"):
        raise InputError(f"The data set {type(stream).__name__} needs a __len__, or else an __iter__.")
    return (stream[row] for row in range(len(stream)))


def _unshuffled(loader: Any, in_order: bool) -> Any:
    """A loader of every row of `loader`, in the order of its data set. Shuffled answers would match no row."""
    from torch.utils import data

    sampler = loader.batch_sampler.sampler if type(loader.batch_sampler) is data.BatchSampler else loader.batch_sampler
    order: Sequence[int] | None
    if isinstance(loader.dataset, data.IterableDataset):
        order = None
    elif isinstance(sampler, data.SubsetRandomSampler):
        order = list(sampler.indices)
    elif isinstance(sampler, data.SequentialSampler | data.RandomSampler) and len(sampler) == len(loader.dataset):
        order = range(len(sampler))
    elif in_order and sampler is not None and not isinstance(sampler, list | range):
        raise InputError(
            f"The loader's {type(sampler).__name__} may draw rows in any order, so they cannot be matched by position.",
            hint="Pass its data set, or a loader without a sampler.",
        )
    else:
        return loader
    return data.DataLoader(
        loader.dataset,
        getattr(loader.batch_sampler, "batch_size", None),
        sampler=order,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )


def _inputs_and_labels(item: Any, single: bool = False) -> Batch:
    """Split an example or a batch: a tuple ends with its label, and a dict has it under one of LABEL_KEYS.

    A dict with one other entry stands for that entry, so that a backbone reads it as it would an array.
    """
    if isinstance(item, Mapping):
        key = next((key for key in LABEL_KEYS if key in item), None)
        inputs = {name: value for name, value in item.items() if name != key}
        return next(iter(inputs.values())) if len(inputs) == 1 else inputs, item.get(key)
    if is_data(item):
        return item, getattr(item, "y", None)
    # A loader collates tuples into lists. A list of texts is a batch of inputs, and so is an example's list of numbers.
    is_collated = not single and isinstance(item, list) and bool(item) and _is_column(item[0])
    if not is_collated and not (isinstance(item, tuple) and (single or _is_column(item[0]))):
        return item, None
    if len(item) == 1:
        return item[0], None
    return item[0] if len(item) == 2 else Arguments(item[:-1]), item[-1]


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or getattr(value, "ndim", 0) > 0


def _collated(examples: Any) -> Any:
    """Examples as one batch: arrays and tensors of one shape are stacked, and anything else becomes a list."""
    first = examples[0]
    if isinstance(first, Mapping):
        return {name: _collated([example[name] for example in examples]) for name in first}
    if isinstance(first, Arguments):
        return Arguments(_collated(column) for column in zip(*examples, strict=True))
    if isinstance(first, np.ndarray) and len({example.shape for example in examples}) == 1:
        return np.stack(examples)
    if is_tensor(first) and len({example.shape for example in examples}) == 1:
        return sys.modules["torch"].stack(list(examples))
    return list(examples)


def _label_array(labels: Any) -> np.ndarray:
    """A batch's labels as an array of its own. Text and gaps stay objects, so that batches can be joined."""
    if not isinstance(labels, list | tuple):
        return np.array(as_array(labels))
    values = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    array = np.array(values)
    return array if array.dtype.kind in "biuf" else np.array(values, object)


def joined_labels(batches: list[Any]) -> np.ndarray | None:
    """The labels of all batches of a stream, or None unless each has some."""
    if any(labels is None for labels in batches):
        return None
    return np.concatenate([_label_array(labels) for labels in batches])


def stack_features(blocks: Iterable[Matrix]) -> Matrix:
    """Blocks of rows as one matrix. Dense ones that pass MEMORY_BYTES together become a map of a temporary file."""
    held: list[Matrix] = []
    rows = 0
    size = 0
    remaining = _of_one_width(blocks)
    for block in remaining:
        held.append(block)
        size += 0 if sparse.issparse(block) else block.nbytes
        if size > MEMORY_BYTES:
            break
    else:
        if not held:
            raise InputError("x has no rows.", hint="An iterator can be read only once.")
        if any(map(sparse.issparse, held)):
            return sparse.vstack([sparse.csr_array(block) for block in held], format="csr")
        return np.concatenate(held)

    width = held[0].shape[1]
    dtype = np.result_type(held[0], np.float32)
    try:
        # The file has no name, and the system frees it when the map is dropped.
        with tempfile.TemporaryFile() as file:
            while (block := held.pop(0) if held else next(remaining, None)) is not None:
                file.write(np.ascontiguousarray(block, dtype).data)
                rows += len(block)
            file.flush()
            return np.memmap(file, dtype, "r+", shape=(rows, width))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        hint = "Set TMPDIR to a folder with more room."
        raise InputError(f"The features do not fit in {tempfile.gettempdir()}.", hint=hint) from error


def _of_one_width(blocks: Iterable[Matrix]) -> Iterator[Matrix]:
    width = None
    for block in blocks:
        if width not in (None, block.shape[1]):
            raise InputError(
                f"The backbone gave {width} features for one batch and {block.shape[1]} for another.",
                hint="Pool over any axis whose length varies.",
            )
        width = block.shape[1]
        yield block
