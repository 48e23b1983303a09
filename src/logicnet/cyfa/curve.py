"""The projection-energy curve as a picture."""

from logicnet.cyfa.head import Fit
from logicnet.errors import InputError, listing
from logicnet.io.files import PathLike, replacing

FORMATS = ("png", "svg", "pdf")


def picture_format(path: PathLike) -> str:
    extension = str(path).rpartition(".")[2].lower()
    if extension not in FORMATS:
        raise InputError(f"{path}: the name of a picture must end in one of {listing(FORMATS)}.")
    return extension


def draw_energy(fit: Fit, path: PathLike) -> None:
    """Plot the share of feature energy in the prototypes' span: by step for "cyfa", by penalty for a closed form."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    extension = picture_format(path)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(fit.energy_at, fit.energy, label="energy")
    if fit.method == "cyfa":
        axes.set(xlabel="training step", title="Projection energy during training")
        if fit.aligned_steps:
            axes.vlines(
                fit.aligned_steps,
                0,
                0.04,
                label="alignment step",
                colors="tab:orange",
                transform=axes.get_xaxis_transform(),
            )
    else:
        axes.set(xscale="log", xlabel="penalty, as a share of the total scatter")
        axes.set_title(f"Projection energy as the {fit.method} penalty whitens the features")
        axes.invert_xaxis()
    axes.axvline(fit.kept_at, color="grey", linestyle="--", label="the model that was kept")
    axes.set(ylabel="share inside the span of the prototypes", ylim=(0, min(1.15 * max(fit.energy) + 0.01, 1.02)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    with replacing(path) as draft:
        figure.savefig(draft, format=extension, dpi=130)
