"""NumPy's .npy and .npz files."""

import numpy as np

from logicnet.errors import InputError
from logicnet.io.files import PathLike, open_seekable


def read_numpy(path: PathLike) -> dict[str, np.ndarray]:
    """The arrays by name; the one array of an .npy file is "x0". Nothing is unpickled."""
    with open_seekable(path) as stream:
        try:
            found = np.load(stream, allow_pickle=False)
            if isinstance(found, np.ndarray):
                return {"x0": found}
            return {name: np.asarray(array) for name, array in found.items()}
        except MemoryError as error:
            raise InputError(f"{path}: is damaged, or too large for the memory ({error}).") from error
        except Exception as error:  # of the zip reader, or of the parser of an array's header
            raise InputError(
                f"{path}: is damaged, or is not a readable .npz or .npy file of plain arrays.",
                hint="Save arrays of numbers or text with numpy.savez.",
            ) from error
