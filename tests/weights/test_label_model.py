"""Weighing rules and labelling rows with few labels or none, on generated votes whose truth is known."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import sparse

import logicnet as ln
from logicnet.weights.unlabelled import label_model, rows

ROWS = 1500


class Planted:
    """Rows of a class `y`, to which rules of a known accuracy are added. Each rule has a given of its own."""

    def __init__(self, shares=(1 / 3, 1 / 3, 1 / 3), sound=4):
        self.random = np.random.default_rng(0)
        self.classes = len(shares)
        self.y = self.random.choice(self.classes, ROWS, p=shares)
        self.given = {}
        self.votes = {}
        for vote, number in itertools.product(range(self.classes), range(sound)):
            self.add(f"sound{vote}_{number}", vote, self.fires(vote))

    def fires(self, vote, if_right=0.25, if_wrong=0.02):
        return self.random.random(ROWS) < np.where(self.y == vote, if_right, if_wrong)

    def add(self, name, vote, fired):
        self.given[f"on_{name}"] = fired.astype(int)
        self.votes[name] = vote
        return self

    @property
    def rules(self):
        lines = [f"{name} @ 1: on_{name} -> y = {vote}" for name, vote in self.votes.items()]
        return ln.Rules("\n".join([f"class y: 0..{self.classes - 1}", f"given {', '.join(self.given)}", *lines]))

    def words(self):
        """Each class has 100 rare words, which the other classes use a tenth as often."""
        own = np.arange(100 * self.classes) // 100 == self.y[:, None]
        return sparse.csr_matrix(np.random.default_rng(1).random(own.shape) < np.where(own, 0.05, 0.005))

    def vectors(self):
        return np.random.default_rng(1).normal(size=(ROWS, 60)) + 0.6 * (
            np.arange(60) % self.classes == self.y[:, None]
        )

    def fit(self, features=None, targets=None, **options):
        return ln.LabelModel(self.rules, **options).fit(self.given, features, targets)

    def accuracy(self, model, where=slice(None)):
        return (model.labels.numpy().ravel() == self.y)[where].mean()


def test_coverage_overlap_conflict_and_measured_accuracy_are_plain_counts():
    planted = Planted(sound=2)
    model = planted.fit(targets=np.where(np.arange(ROWS) < 200, planted.y, -100))
    fired = [{name for name in planted.votes if planted.given[f"on_{name}"][row]} for row in range(ROWS)]
    assert model.covered.tolist() == [bool(names) for names in fired]
    for line, (name, vote) in zip(model.statistics, planted.votes.items(), strict=True):
        own = [row for row in range(ROWS) if name in fired[row]]
        assert line.coverage == len(own) / ROWS
        assert line.overlap == sum(len(fired[row]) > 1 for row in own) / ROWS
        assert line.conflict == sum(any(planted.votes[other] != vote for other in fired[row]) for row in own) / ROWS
        right = [planted.y[row] == vote for row in own if row < 200]
        assert (line.labelled, line.accuracy) == (len(right), pytest.approx(np.mean(right)))


def test_written_weights_give_the_weighted_vote():
    rules = ln.Rules("class y: a, b, c\ngiven p, q, r\n@ 1: p -> y = a\n@ 2: q -> y = b\n@ 0.5: r -> y = c")
    fired = np.array(list(itertools.product([0, 1], repeat=3)))
    model = ln.LabelModel(rules, learn_weights=False).fit(dict(zip("pqr", fired.T, strict=True)))
    odds = np.exp(fired * [1, 2, 0.5])
    np.testing.assert_allclose(model.probabilities, odds / odds.sum(1, keepdims=True), atol=1e-5)
    assert list(model.weights.values()) == [1, 2, 0.5]


@pytest.mark.parametrize("features", [None, "words", "vectors"])
def test_random_and_wrong_rules_lose_their_weight(features):
    planted = Planted()
    matrix = features and getattr(planted, features)()
    before = planted.fit(matrix)
    for number in range(6):
        planted.add(f"bad{number}", number % 2, planted.random.random(ROWS) < 0.15)
    model = planted.add("bad_backwards", 0, planted.fires(1)).fit(matrix)
    bad = [line for line in model.statistics if line.rule.startswith("bad")]
    sound = [line for line in model.statistics if line.rule.startswith("sound")]
    assert max(line.weight for line in bad) < min(line.weight for line in sound) / 4
    assert max(line.estimated_accuracy for line in bad) < min(line.estimated_accuracy for line in sound)
    assert all(line.accuracy is None for line in model.statistics)
    assert planted.accuracy(model, before.covered) > planted.accuracy(before, before.covered) - 0.015


def test_copies_of_a_rule_change_no_label():
    planted = Planted()
    before = planted.fit(planted.words())
    for number in range(5):
        planted.add(f"copy{number}", 0, planted.given["on_sound0_0"])
    after = planted.fit(planted.words())
    assert 6 * after.weights["copy0"] == pytest.approx(before.weights["sound0_0"], rel=0.02)
    torch.testing.assert_close(after.probabilities, before.probabilities, atol=0.02, rtol=0)


def test_rules_that_overlap_do_not_outvote_the_rest():
    planted = Planted()
    shared = planted.fires(0, 0.4, 0.1)
    for number in range(6):
        planted.add(f"near{number}", 0, shared & (planted.random.random(ROWS) < 0.95))
    weights = planted.fit().weights
    assert sum(weights[f"near{number}"] for number in range(6)) < 1.1 * weights["sound1_0"]


def test_a_rare_rule_keeps_the_benefit_of_the_doubt_and_an_idle_one_has_no_estimate():
    planted = Planted()
    alone = np.flatnonzero((sum(planted.given.values()) == 0) & (planted.y == 2))[:2]
    model = planted.add("rare", 2, np.isin(np.arange(ROWS), alone)).add("idle", 1, np.zeros(ROWS)).fit()
    assert model.weights["rare"] > model.weights["sound2_0"] / 2
    assert model.labels[alone].flatten().tolist() == [2, 2]
    assert (model.statistics[-1].coverage, model.statistics[-1].estimated_accuracy) == (0, None)


@pytest.mark.parametrize("features", ["words", "vectors"])
def test_features_carry_the_rules_over_to_rows_that_none_covers(features):
    planted = Planted(sound=2)
    model = planted.fit(getattr(planted, features)())
    assert model.coverage < 0.6
    assert planted.accuracy(model, ~model.covered) > 0.85


def test_the_columns_of_a_table_do_not_overrule_the_rules_that_read_them():
    """Four of five columns are one measurement, which the labels would drift towards. Each rule is always right."""
    random = np.random.default_rng(0)
    common, own = random.normal(size=(2, ROWS))
    columns = np.c_[common[:, None] + 0.2 * random.normal(size=(ROWS, 4)), own]
    y = np.where(np.abs(own) > 1.5, own > 0, common > 0)
    rules = ln.Rules("""label y; given common, own
        @ 1: common > 0.3 and own > -1.5 -> y; @ 1: common < -0.3 and own < 1.5 -> not y
        @ 1: own > 1.5 -> y; @ 1: own < -1.5 -> not y""")
    model = ln.LabelModel(rules).fit({"common": common, "own": own}, columns)
    right = model.labels.numpy().ravel() == y
    assert right[model.covered].mean() > 0.98
    assert right[~model.covered].mean() > 0.6


def test_rules_for_one_class_alone_do_not_collapse_into_it():
    planted = Planted((0.8, 0.2), sound=0)
    for number in range(3):
        planted.add(f"hint{number}", 1, planted.fires(1, 0.3, 0.005))
    model = planted.fit(planted.words())
    assert model.defaults == {"y": 0}
    assert model.shares["y=1"] == pytest.approx(0.2, abs=0.07)
    assert planted.accuracy(model) > 0.92


def test_a_side_effect_does_not_take_the_default_away():
    """A vote for one label is a weaker one against the other, which is all that is ever said against either."""
    planted = Planted((0.8, 0.1, 0.1), sound=0)
    given = {"on_a": planted.fires(1, 0.3, 0).astype(int), "on_b": planted.fires(2, 0.3, 0).astype(int)}
    rules = ln.Rules("label a, b; given on_a, on_b; not (a and b); @ 1: on_a -> a; @ 1: on_b -> b")
    model = ln.LabelModel(rules).fit(given, planted.words())
    assert model.defaults == {"a": False, "b": False}
    assert (model.labels.numpy() == (planted.y[:, None] == [1, 2])).mean() > 0.92


@pytest.mark.parametrize(("weight", "wins"), [(1, False), (2, True)])
def test_an_exception_is_trusted_if_it_is_written_with_more_weight(weight, wins):
    planted = Planted()
    inside = planted.given["on_sound0_0"] * (np.arange(ROWS) % 4 == 0)
    planted.add("unless", 1, inside)
    rules = planted.rules.reweighted({"unless": weight})
    weights = ln.LabelModel(rules).fit(planted.given, planted.words()).weights
    assert (weights["unless"] > weights["sound0_0"]) == wins


def test_many_broad_rules_for_one_class_do_not_collapse_into_it():
    planted = Planted((0.5, 0.5), sound=1)
    for number in range(8):
        planted.add(f"broad{number}", 0, planted.fires(0, 0.3, 0.03))
    model = planted.fit(planted.words())
    assert model.labels.float().mean() > 0.35
    assert planted.accuracy(model) > 0.85


def test_a_catch_all_rule_tips_only_the_rows_that_no_other_covers():
    planted = Planted()
    covered = planted.fit().covered
    model = planted.add("otherwise", 2, np.ones(ROWS)).fit()
    assert (model.probabilities[~covered, 2] > 0.36).all()
    assert planted.accuracy(model, covered) > 0.85


def test_a_value_that_nothing_speaks_for_is_named_and_never_given():
    planted = Planted((0.4, 0.3, 0.2, 0.1), sound=0)
    planted.add("one", 1, planted.fires(1)).add("two", 2, planted.fires(2))
    model = planted.fit(planted.words())
    assert (model.defaults, model.unheard) == ({"y": 0}, ["y=3"])
    assert set(model.labels.flatten().tolist()) == {0, 1, 2}


@pytest.mark.parametrize("balance", [[0.7, 0.2, 0.1], {0: 0.7, "y=1": 0.2}, "0=70%, 2=0.1"])
def test_a_stated_balance_is_kept(balance):
    planted = Planted((0.7, 0.2, 0.1))
    for features in None, planted.words():
        shares = planted.fit(features, balance=balance).probabilities.mean(0)
        assert shares.tolist() == pytest.approx([0.7, 0.2, 0.1], abs=0.02)


def test_labels_are_kept_and_expose_rules_that_are_wrong_together():
    """Without labels, nothing could tell these rules from sound ones: all of them swap two classes."""
    planted = Planted(sound=0)
    for vote, truth in enumerate([1, 0, 2]):
        for number in range(3):
            planted.add(f"rule{vote}_{number}", vote, planted.fires(truth))
    assert planted.accuracy(planted.fit(planted.words())) < 0.4
    model = planted.fit(planted.words(), np.where(np.arange(ROWS) < 150, planted.y, -100))
    assert planted.accuracy(model, slice(150)) == 1
    assert planted.accuracy(model, slice(150, None)) > 0.85
    assert model.weights["rule0_0"] < model.weights["rule2_0"] / 3


def test_a_few_labels_refute_many_wrong_rules_together():
    """Each rule meets about two of the labels, which alone would leave it most of its weight."""
    planted = Planted((0.5, 0.5), sound=0)
    for number in range(16):
        planted.add(f"wrong{number}", number % 2, planted.fires(1 - number % 2, 0.1, 0.01))
    model = planted.fit(planted.words(), np.where(np.arange(ROWS) < 30, planted.y, -100))
    assert max(model.weights.values()) < 0.3
    assert planted.accuracy(model) > 0.8


def test_a_rare_value_does_not_swell():
    planted = Planted((0.5, 0.48, 0.02))
    for name in list(planted.votes)[-4:]:
        planted.add(name, 2, planted.fires(2, 0.25, 0))
    assert planted.fit(planted.words()).shares["y=2"] < 0.04


def test_hard_rules_hold_and_pass_votes_on_to_other_outputs():
    planted = Planted()
    lines = [f"{name} @ 1: on_{name} -> y = {vote}" for name, vote in planted.votes.items()]
    head = f"class y: 0..2; label low, flagged; given sure, {', '.join(planted.given)}"
    rules = ln.Rules("\n".join([head, "low <-> y != 2; sure -> y = 1; prior @ 0.25: flagged -> low", *lines]))
    given = planted.given | {"sure": planted.fires(1, 0.1, 0).astype(int)}
    model = ln.LabelModel(rules).fit(given, planted.words())
    assert rules.check(model.labels, given)[:, list(rules.hard)].all()
    assert (model.labels[:, 1].numpy() == (planted.y != 2)).mean() > 0.9
    assert model.weights["prior"] == 0.25
    assert (model.statistics[0].rule, model.statistics[0].weight) == ("sure -> y = 1", None)


def test_a_sequence_is_labelled_by_position_under_its_hard_rules():
    random = np.random.default_rng(0)
    starts = np.zeros((300, 8), bool)
    starts[np.arange(300), random.integers(4, size=300)] = True
    tags = starts + 2 * np.roll(starts, 1, 1)
    mask = np.arange(8) < random.integers(5, 9, (300, 1))
    rules = ln.Rules("""class tag[*]: O, B, I; given first[*], second[*], plain[*], coin[*]
        forall t: tag[t] = I -> tag[t - 1] = B
        firsts @ 1: forall t: first[t] -> tag[t] = B
        seconds @ 1: forall t: second[t] -> tag[t] = I
        plains @ 1: forall t: plain[t] -> tag[t] = O
        coins @ 1: forall t: coin[t] -> tag[t] = B""")
    chances = {"first": 0.5 * (tags == 1), "second": 0.5 * (tags == 2), "plain": 0.6 * (tags == 0), "coin": 0.2}
    given = {name: (random.random(tags.shape) < chance).astype(int) for name, chance in chances.items()}
    features = random.normal(size=(300, 8, 60)) + 0.8 * (np.arange(60) % 3 == tags[..., None])
    model = ln.LabelModel(rules).fit(given, features, mask=mask)
    assert rules.check(model.labels, given, mask)[:, 0].all()
    assert (model.labels.numpy().reshape(tags.shape) == tags)[mask].mean() > 0.95
    assert model.weights["coins"] < model.weights["firsts"] / 4
    # By the hard rule, a vote for O is also one against I at the next position.
    reached = given["plain"] | np.pad(given["plain"], [(0, 0), (1, 0)])[:, :-1]
    assert given["plain"][mask].mean() < model.statistics[2].coverage <= reached[mask].mean()

    for values in given.values():
        values[~mask] = 1
    features[~mask] = np.nan
    assert ln.LabelModel(rules).fit(given, features, mask=mask).weights == pytest.approx(model.weights)


def test_chunks_change_nothing_and_a_sample_still_labels_every_row(monkeypatch):
    planted = Planted()
    whole = planted.fit(planted.words())
    monkeypatch.setattr(rows, "CHUNK_VALUES", 5000)
    torch.testing.assert_close(planted.fit(planted.words()).probabilities, whole.probabilities, atol=1e-4, rtol=0)
    monkeypatch.setattr(label_model, "MOST_ROWS", 700)
    sampled = planted.fit(planted.words())
    assert (sampled.weighed_rows, sampled.covered, len(sampled.labels)) == (700, None, ROWS)
    assert planted.accuracy(sampled) > planted.accuracy(whole) - 0.03


@pytest.mark.parametrize(
    ("rules", "options", "arguments", "message"),
    [
        ("label a; given g; @ 1: a", {}, {}, "No rule reads a given"),
        ("label a; given g; @ 1: g > 5 -> a", {}, {}, "No rule applies to any of the 3 rows"),
        ("number a; given g; a >= g", {}, {}, "about numbers"),
        (None, {"balance": "b=0.2"}, {}, 'names "b"'),
        (None, {"balance": 1.5}, {}, "from 0 to 1"),
        (None, {"balance": [0.5, 0.7]}, {}, "add up to 1.2"),
        (None, {"balance": "mostly"}, {}, "no share"),
        (None, {}, {"features": ["a", "b", "c"]}, "matrix of numbers"),
        (None, {}, {"features": np.ones((2, 4))}, r"shape \(3, features\)"),
        (None, {}, {"features": np.full((3, 1), np.nan)}, "NaN"),
    ],
)
def test_mistakes_are_named(rules, options, arguments, message):
    with pytest.raises(ln.RuleError, match=message):
        model = ln.LabelModel(ln.Rules(rules or "label a; given g; @ 1: g -> a"), **options)
        model.fit({"g": [1, 0, 1]}, **arguments)


@pytest.mark.parametrize("informed", [False, True])
def test_learned_weights_move_without_labels(informed):
    planted = Planted()
    planted.add("coin", 0, planted.random.random(ROWS) < 0.15)
    logits = informed * 2 * torch.eye(3)[planted.y]
    weights = ln.LearnedWeights(planted.rules).fit(logits, given=planted.given).by_name()
    assert weights["coin"] < 0.5 < 1.5 < weights["sound0_0"]


def test_agreement_loss_is_the_log_ratio_of_two_partition_functions():
    rules = ln.Rules("label a; given hint; @ 1.5: hint -> a")
    probabilities, hints = [0.9, 0.2, 0.4], [1, 0, 1]
    cost = 1 - math.exp(-1.5)
    ratios = [
        (1 - hint * cost * 0.5) / (1 - hint * cost * (1 - p)) for p, hint in zip(probabilities, hints, strict=True)
    ]
    loss = ln.LearnedWeights(rules).agreement_loss(torch.tensor(probabilities).logit()[:, None], {"hint": hints})
    assert loss.item() == pytest.approx(np.log(ratios).mean(), abs=1e-5)


def test_agreement_loss_trains_a_network_and_the_weights_with_no_collapse():
    planted = Planted()
    planted.add("coin", 0, planted.random.random(ROWS) < 0.3)
    x = torch.from_numpy(planted.vectors()).float()
    torch.manual_seed(0)
    network = torch.nn.Linear(60, 3)
    learned = ln.LearnedWeights(planted.rules)
    optimizer = torch.optim.Adam([*network.parameters(), *learned.parameters()], 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        learned.agreement_loss(network(x), planted.given).backward()
        optimizer.step()
    assert (network(x).argmax(1).numpy() == planted.y).mean() > 0.8
    assert learned.by_name()["coin"] < 0.5 < 1.5 < learned.by_name()["sound0_0"]


def test_a_loss_that_only_lowers_the_weights_is_noticed():
    planted = Planted(sound=1)
    rules = planted.rules
    learned = ln.LearnedWeights(rules)
    optimizer = torch.optim.Adam(learned.parameters(), 0.4)
    with pytest.warns(UserWarning, match="agreement_loss"):
        for _ in range(5):
            rules.semantic_loss(torch.zeros(ROWS, 3), planted.given, weights=learned.by_name()).backward()
            optimizer.step()
