import numpy as np
import pytest
import torch
from torch import nn

from logicnet import InputError
from logicnet.cyfa import Alignment, FrozenClassifier, load
from logicnet.cyfa.alignment import AlignmentTrainer, alignment_loss, projection_energy
from logicnet.cyfa.head import HeadFit
from logicnet.cyfa.period import train_at_chosen_period
from logicnet.cyfa.targets import HeadTargets


@pytest.fixture
def rows():
    torch.manual_seed(0)
    y = torch.arange(90) % 3
    return 3 * torch.eye(3, 8)[y] + torch.randn(90, 8), y


def extractor():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.5), nn.ReLU())


def calibration_steps(rows, **settings):
    """The numbers of the steps in which a gradient reached the calibration matrix, and of those that moved it."""
    trainer = AlignmentTrainer(
        rows[0].numpy(), HeadTargets(rows[1].numpy(), 90, 3), Alignment(epochs=10, batch_size=30, **settings)
    )
    weight, steps, reached, moved = trainer.calibration.weight, [], [], []
    last = weight.detach().clone()

    def note_move(*_):
        if not torch.equal(last, weight):
            moved.append(len(steps))
            last.copy_(weight.detach())

    trainer.readout.weight.register_hook(steps.append)
    weight.register_hook(lambda gradient: reached.append(len(steps)) if gradient.abs().sum() > 0 else None)
    trainer.optimizer.register_step_post_hook(note_move)
    trainer.run()
    return reached, moved


@pytest.mark.parametrize("metric", [{}, {"temperature": 0.2}, {"metric": "mse"}])
def test_alignment_reaches_the_calibration_exactly_every_period(rows, metric):
    reached, moved = calibration_steps(rows, schedule="periodic", warmup=9, period=7, **metric)
    assert reached == moved == [9, 16, 23, 30]


def test_the_joint_schedule_adds_alignment_to_a_step_on_every_batch(rows):
    reached, moved = calibration_steps(rows, warmup=0, period=12)
    assert reached == moved == sorted([*range(1, 31), 12, 24])


def test_without_alignment_the_periodic_calibration_never_moves(rows):
    assert calibration_steps(rows, schedule="periodic", weight=0) == ([], [])


def test_losses_and_energy_by_hand():
    features, prototypes = torch.tensor([[3.0, 0, 4], [0, 2, 0]]), torch.tensor([[2.0, 0, 0], [0, 5, 0]])
    assert projection_energy(features, prototypes) == pytest.approx(13 / 29)
    assert alignment_loss(features, prototypes, Alignment()) == pytest.approx(1 - (0.6 + 1) / 2)
    assert alignment_loss(features, prototypes, Alignment(metric="mse")) == pytest.approx(16 / 6)
    soft = 1 - (0.6 / (1 + np.exp(-1.2)) + 1 / (1 + np.exp(-2))) / 2
    assert alignment_loss(features, prototypes, Alignment(temperature=0.5)) == pytest.approx(soft)


def test_alignment_raises_the_energy(rows):
    settings = Alignment(schedule="periodic", period=1, warmup=0, epochs=40, calibration_rate=0.01)
    fit = FrozenClassifier(method="cyfa", alignment=settings).fit(*rows).fit_
    assert fit.energy_at == list(range(41))
    assert fit.energy[-1] > fit.energy[0] + 0.2


@pytest.mark.parametrize("method", ["ridge", "lda", "cyfa"])
def test_the_backbone_runs_once_and_is_left_as_it_was(rows, method):
    backbone, seen = extractor(), []
    backbone.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    model = FrozenClassifier(backbone, method, batch_size=40).fit(*rows)
    assert seen == [40, 40, 10]
    assert all(torch.equal(before[name], tensor) for name, tensor in backbone.state_dict().items())
    assert all(part.training for part in backbone.modules())
    assert all(p.requires_grad and p.grad is None for p in backbone.parameters())
    assert (model.predict(rows[0]) == rows[1]).float().mean() > 0.85


def test_rare_updates_train_a_copy_which_is_saved(rows, tmp_path):
    backbone = extractor().requires_grad_(False)
    before = backbone[0].weight.clone()
    settings = Alignment(epochs=25, backbone_period=10, backbone_rate=0.01)
    model = FrozenClassifier(backbone, "cyfa", alignment=settings).fit(*rows)
    assert torch.equal(backbone[0].weight, before)
    # Adam moves a weight by about its rate in each step, and there were two.
    assert (model.module_[0].weight - before).abs().max().item() == pytest.approx(0.02, rel=0.05)
    model.save(tmp_path / "model")
    assert torch.equal(load(tmp_path / "model", extractor()).predict_proba(rows[0]), model.predict_proba(rows[0]))
    with pytest.raises(InputError, match="pass one like it"):
        load(tmp_path / "model")
    with pytest.raises(InputError, match="do not fit this backbone"):
        load(tmp_path / "model", nn.Linear(8, 16))


def test_a_seed_repeats_a_run_and_spares_the_global_generator(rows):
    state = torch.get_rng_state()
    models = [FrozenClassifier(method="cyfa", alignment=Alignment(epochs=3), seed=s).fit(*rows) for s in (1, 1, 2)]
    first, again, other = (model.head_.calibration for model in models)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_token_ids_reach_a_half_precision_backbone():
    torch.manual_seed(0)
    y = torch.arange(60) % 2
    tokens = torch.randint(5, (60, 4)) + 5 * y[:, None]
    assert torch.equal(FrozenClassifier(nn.Embedding(10, 8).bfloat16()).fit(tokens, y).predict(tokens), y)


@pytest.mark.parametrize(
    "settings", [{"period": 0}, {"weight": -1}, {"metric": "l1"}, {"metric": "mse", "temperature": 1}, {"schedule": ""}]
)
def test_bad_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Alignment(**settings)


def test_the_energy_sets_the_size_of_an_adaptive_step(rows):
    moves = []
    for adaptive in (False, True):
        settings = Alignment(schedule="periodic", period=1, warmup=0, epochs=1, adaptive=adaptive)
        trainer = AlignmentTrainer(rows[0].numpy(), HeadTargets(rows[1].numpy(), 90, 3), settings)
        before = trainer.calibration.weight.detach().clone()
        energy = trainer.run().energy[0]
        moves.append((trainer.calibration.weight.detach() - before).abs().max().item())
    # Adam's first step moves each weight by its rate.
    assert moves == pytest.approx([1e-3, 2e-3 * (1 - energy)], rel=1e-3)


def test_the_period_follows_the_curve():
    def train(settings):
        """A curve that is locked below a period of 30, swings above 60, and otherwise rises."""
        steps = np.arange(200)
        energy = 0.5 + steps / 1000 * (settings.period >= 30) + 0.05 * (steps % 2) * (settings.period > 60)
        return HeadFit(None, "cyfa", None, 0, list(energy), list(steps), 0, list(steps[20 :: settings.period]))

    chosen = Alignment(period="auto")
    assert train_at_chosen_period(train, chosen, 500).periods == [20, 40]
    assert train_at_chosen_period(train, chosen, 50_000).periods == [40]
    assert train_at_chosen_period(train, chosen, 500_000).periods == [80, 40]


def test_a_chosen_period_gives_the_model_of_that_period(rows, tmp_path):
    def fitted(period):
        return FrozenClassifier(method="cyfa", alignment=Alignment(period, schedule="periodic", epochs=45)).fit(*rows)

    fitted("auto").save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.fit_.periods[:2] == [20, 40]
    assert np.array_equal(model.head_.calibration, fitted(model.fit_.periods[-1]).head_.calibration)
