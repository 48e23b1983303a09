"""CyFA: a readout trained by gradient, and a calibration matrix aligned to the class prototypes every few steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.cyfa.blocks import row_blocks
from logicnet.cyfa.closed_form import scoring_sample
from logicnet.cyfa.head import Alignment, HeadFit, LinearHead
from logicnet.cyfa.targets import HeadTargets
from logicnet.training.loop import Settings, Step, train


def project(features: Tensor, prototypes: Tensor) -> Tensor:
    """The part of each row of features [rows, k] that lies in the span of the prototypes [classes, k]."""
    return features @ torch.linalg.pinv(prototypes) @ prototypes


def projection_energy(features: Tensor, prototypes: Tensor) -> float:
    """The share of the features' squared length that lies in the span of the prototypes."""
    inside = project(features, prototypes).square().sum()
    return float(inside / features.square().sum().clamp(min=1e-30))


def alignment_loss(features: Tensor, prototypes: Tensor, settings: Alignment) -> Tensor:
    """1 - the cosine to the nearest prototype, or the mean squared distance from their span.

    A temperature replaces the nearest prototype by a softmax over all of them. Only the prototypes are held
    constant: detaching the features too would leave no gradient at all.
    """
    prototypes = prototypes.detach()
    if settings.metric == "mse":
        return functional.mse_loss(features, project(features, prototypes))
    cosines = functional.normalize(features) @ functional.normalize(prototypes).T
    if settings.temperature is None:
        return 1 - cosines.amax(1).mean()
    attention = (cosines / settings.temperature).softmax(1)
    return 1 - (attention * cosines).sum(1).mean()


def _layer_norm(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[1:])


class AlignmentTrainer:
    """One run of the method.

    Args:
        features: The backbone's output [rows, d], for the rows of `targets`.
        targets: The labels of the training rows, and then of the validation rows.
        settings: How to train.
        backbone: A module to update every `settings.backbone_period` steps.
        embed: Computes the features of some rows afresh with that module.
    """

    def __init__(
        self,
        features: np.ndarray,
        targets: HeadTargets,
        settings: Alignment,
        backbone: nn.Module | None = None,
        embed: Callable[[np.ndarray], Tensor] | None = None,
    ) -> None:
        self.targets = targets
        self.settings = settings
        self.backbone = backbone
        self.embed = embed
        self.calibration = nn.Linear(features.shape[1], settings.width, bias=False)
        self.readout = nn.Linear(settings.width, targets.width)
        self.model = nn.ModuleList([self.calibration, self.readout])
        groups = [
            {"params": self.calibration.parameters(), "lr": settings.calibration_rate},
            {"params": self.readout.parameters(), "lr": settings.readout_rate},
        ]
        if backbone is not None:
            self.model.append(backbone)
            groups.append({"params": backbone.requires_grad_().parameters(), "lr": settings.backbone_rate})
        # Adam leaves alone whatever has no gradient, so one optimiser serves all three kinds of step.
        self.optimizer = torch.optim.Adam(groups)
        self.energy_rows = scoring_sample(np.arange(targets.train), targets.width)
        self.energy: dict[float, float] = {}
        self.aligned_steps: list[int] = []
        self.steps = 0
        self._cache(torch.from_numpy(features))

    def _cache(self, features: Tensor) -> None:
        """Keep the normalised features, and the mean of each class that has a training row."""
        self.features = _layer_norm(features)
        sums = torch.zeros(self.targets.width, features.shape[1])
        counts = torch.zeros(self.targets.width)
        for rows in row_blocks(self.targets.train, self.targets.width):
            members = torch.from_numpy(self.targets.indicators(rows) == 1).float()
            sums += members.T @ self.features[rows]
            counts += members.sum(0)
        self.class_means = (sums / counts[:, None])[counts > 0]

    def prototypes(self) -> Tensor:
        """The mean calibrated feature of each class. The calibration is linear, so the rows need not be visited."""
        return self.calibration(self.class_means)

    def _loss(self, step: Step) -> Tensor:
        calibrated = self.calibration(self.features[step.rows])
        if self.settings.schedule == "periodic":
            calibrated = calibrated.detach()
        return self.targets.loss(self.readout(calibrated), step.rows.numpy())

    def _after_step(self, step: Step) -> None:
        settings = self.settings
        self.steps = step.number + 1
        since_warmup = self.steps - settings.warmup
        assert settings.period != "auto"
        if settings.weight and since_warmup >= 0 and since_warmup % settings.period == 0:
            self._align(step.rows)
        if settings.backbone_period and self.steps % settings.backbone_period == 0:
            self._update_backbone(step.rows.numpy())

    def _align(self, rows: Tensor) -> None:
        self.optimizer.zero_grad()
        calibrated = self.calibration(self.features[rows])
        prototypes = self.prototypes()
        (self.settings.weight * alignment_loss(calibrated, prototypes, self.settings)).backward()
        group = self.optimizer.param_groups[0]
        if self.settings.adaptive:
            # Adam would cancel a factor on the loss, so the factor goes on the step. It is 1 at an energy of a half.
            group["lr"] *= 2 * (1 - projection_energy(calibrated.detach(), prototypes.detach()))
        self.optimizer.step()
        group["lr"] = self.settings.calibration_rate
        self.aligned_steps.append(self.steps)

    def _update_backbone(self, rows: np.ndarray) -> None:
        if self.backbone is None or self.embed is None:
            return
        self.optimizer.zero_grad()
        logits = self.readout(self.calibration(_layer_norm(self.embed(rows))))
        self.targets.loss(logits, rows).backward(inputs=list(self.backbone.parameters()))
        self.optimizer.step()
        with torch.no_grad():
            self._cache(self.embed(np.arange(len(self.features))))

    @torch.no_grad()
    def _record_energy(self, epoch: int = 0) -> None:
        calibrated = self.calibration(self.features[self.energy_rows])
        self.energy[self.steps] = projection_energy(calibrated, self.prototypes())

    def _head(self) -> LinearHead:
        return LinearHead(
            norm="layer",
            centre=np.zeros(self.calibration.in_features, np.float32),
            calibration=self.calibration.weight.detach().numpy().T,
            readout=self.readout.weight.detach().numpy().T,
            bias=self.readout.bias.detach().numpy(),
        )

    def run(self, progress: bool = False) -> HeadFit:
        """Train for all the epochs, and keep the one with the best validation accuracy, or else the last."""
        settings = self.settings
        targets = self.targets
        validation = scoring_sample(np.arange(targets.train, len(self.features)), targets.width)

        def accuracy() -> float:
            logits = self.readout(self.calibration(self.features[validation]))
            return targets.accuracy(logits.numpy(), validation)

        self._record_energy()
        history = train(
            self.model,
            self._loss,
            targets.train,
            Settings(settings.epochs, settings.batch_size, patience=settings.epochs, progress=progress),
            accuracy if len(validation) else None,
            optimizer=self.optimizer,
            after_step=self._after_step,
            after_epoch=self._record_energy,
        )
        steps = list(self.energy)
        return HeadFit(
            head=self._head(),
            method="cyfa",
            losses=np.zeros(0),
            accuracy=history.scores[history.best_epoch] if history.scores else float("nan"),
            energy=list(self.energy.values()),
            energy_at=steps,
            kept_at=steps[history.best_epoch + 1],  # the first entry is from before training
            aligned_steps=self.aligned_steps,
        )
