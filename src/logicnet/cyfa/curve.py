"""The projection-energy curve as a picture."""

from logicnet.cyfa.head import HeadFit
from logicnet.errors import InputError, listing
from logicnet.io.files import PathLike, replacing

FORMATS = ("png", "svg", "pdf")
# Captions, which the report's chart shares.
SHARE = "share inside the span of the prototypes"
KEPT = "the model that was kept"
ALIGNED = "alignment step"


def captions(method: str) -> tuple[str, str]:
    """The curve's title, and the name of its x axis."""
    if method == "cyfa":
        return "Projection energy during training", "training step"
    return f"Projection energy as the {method} penalty whitens the features", "penalty, as a share of the total scatter"


def picture_format(path: PathLike) -> str:
    """The extension of a picture's name, which must be one that can be drawn."""
    extension = str(path).rpartition(".")[2].lower()
    if extension not in FORMATS:
        raise InputError(f"{path}: the name of a picture must end in one of {listing(FORMATS)}.")
    return extension


def draw_energy(fit: HeadFit, path: PathLike) -> None:
    """Plot the share of feature energy in the prototypes' span: by step for "cyfa", by penalty for a closed form."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    extension = picture_format(path)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(fit.energy_at, fit.energy, label="energy")
    title, x_label = captions(fit.method)
    if fit.aligned_steps:
        axes.vlines(
            fit.aligned_steps, 0, 0.04, label=ALIGNED, colors="tab:orange", transform=axes.get_xaxis_transform()
        )
    if fit.method != "cyfa":
        axes.set(xscale="log")
        axes.invert_xaxis()
    axes.axvline(fit.kept_at, color="grey", linestyle="dashed", label=KEPT)
    top = min(1.15 * max(fit.energy) + 0.01, 1.02)
    axes.set(title=title, xlabel=x_label, ylabel=SHARE, ylim=(0, top))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    with replacing(path) as draft:
        figure.savefig(draft, format=extension, dpi=130)
