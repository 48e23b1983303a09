"""The calls of the estimators, and of temporal logic, questions and frozen backbones, that everything.py times."""

from copy import copy
from functools import partial
from types import SimpleNamespace

import everything_inputs as inputs
import numpy as np
import torch
from everything_calls import add, back

import logicnet as ln


def estimator(large: bool, fitted: bool = False) -> SimpleNamespace:
    x, y = inputs.labelled(*((10_000, 60) if large else (200, 20)))
    model = ln.RuleClassifier(inputs.catalogue(y.shape[1] - 1, False), method="conditional", epochs=2)
    return SimpleNamespace(model=model.fit(x[:200], y[:200]) if fitted else model, x=x, y=y)


add(estimator, {"RuleClassifier.fit": lambda s: s.model.fit(s.x, s.y)})
add(partial(estimator, fitted=True), {"RuleClassifier.predict": lambda s: s.model.predict(s.x)})


def loans(large: bool) -> SimpleNamespace:
    table = inputs.loans(50_000 if large else 500)
    return SimpleNamespace(x=table.drop(columns=["approved", "review", "note"]), y=table[["approved", "review"]])


def own_model(s: SimpleNamespace) -> None:
    from sklearn.linear_model import LogisticRegression

    rules = "label approved; given age; age < 18 -> not approved"
    ln.RuleClassifier(rules, estimator=LogisticRegression()).fit(s.x[["age"]], s.y["approved"]).predict(s.x[["age"]])


add(
    loans,
    {
        "RuleClassifier.fit, blend": lambda s: ln.RuleClassifier("label approved, review").fit(s.x, s.y),
        "RuleClassifier, own model": own_model,
    },
)


def votes(large: bool) -> SimpleNamespace:
    from sklearn.feature_extraction.text import TfidfVectorizer

    messages = inputs.messages(100_000 if large else 500)[0]
    features = TfidfVectorizer().fit_transform(messages)
    return SimpleNamespace(rules=ln.Rules(inputs.KEYWORDS), given={"text": messages}, features=features)


add(
    votes,
    {
        "LabelModel.fit": lambda s: ln.LabelModel(s.rules).fit(s.given),
        "LabelModel.fit, features": lambda s: ln.LabelModel(s.rules).fit(s.given, s.features),
    },
)


def log(large: bool) -> SimpleNamespace:
    x, y = inputs.signals(1, 1_000_000 if large else 300)[0][0]
    times = np.random.default_rng(0).uniform(0.05, 0.15, len(x)).cumsum()
    bearing = ln.stl.Bearing.of_geometry(balls=9, ball_diameter=8, pitch_diameter=39)
    envelope = ln.stl.EnvelopeFeatures(rate=12000, rpm=1800, bearing=bearing)
    vibration = np.random.default_rng(0).normal(size=(200 if large else 4, 1, envelope.window()))
    return SimpleNamespace(log={"x": x, "y": y}, times=times, envelope=envelope, vibration=vibration)


add(
    log,
    {
        "stl.check_log": lambda s: ln.stl.check_log("always(x > 0 -> eventually[0,2s](y < 0))", s.log, times=s.times),
        "stl.EnvelopeFeatures": lambda s: s.envelope.transform(s.vibration),
    },
)


def traces(large: bool) -> SimpleNamespace:
    walks = inputs.signals(*((256, 4000) if large else (16, 100)))[0]
    text = "always[0,30](x > 0.2 -> (y < 1 until[2,12] x < 0)) and eventually[5,60] historically[0,4](y > 0)"
    x, y = torch.tensor(walks, dtype=torch.float32, requires_grad=True).unbind(1)
    learnable = ln.stl.LearnableFormula("always[a,b](x > c)", {"a": 2.5, "b": 40, "c": 0})
    signals = {"x": x, "y": y}
    return SimpleNamespace(text=text, formula=ln.stl.parse(text), signals=signals, learnable=learnable, walks=walks)


add(
    traces,
    {
        "stl.parse": lambda s: ln.stl.parse(s.text),
        "stl robustness": lambda s: back(s.formula.robustness(s.signals).clamp(-9, 9)),
        "stl robustness, agm": lambda s: back(s.formula.robustness(s.signals, "agm").clamp(-9, 9)),
        "stl robustness, logsumexp": lambda s: back(s.formula.robustness(s.signals, "logsumexp").clamp(-9, 9)),
        "stl holds": lambda s: s.formula.holds(s.signals),
        "stl.FormulaLoss": lambda s: ln.stl.FormulaLoss(s.formula)(s.signals).backward(),
        "stl.LearnableFormula": lambda s: back(s.learnable(s.signals)),
        "stl.VibrationFeatures": lambda s: ln.stl.VibrationFeatures(rate=8000, bands=4).transform(s.walks),
    },
)


def learner(large: bool, fitted: bool = False) -> SimpleNamespace:
    x, y = inputs.signals(*((2000, 200) if large else (60, 40)))
    model = ln.stl.FormulaClassifier(method="search").fit(x[:60], y[:60]) if fitted else ln.stl.FormulaClassifier()
    return SimpleNamespace(model=model, x=x, y=y)


add(learner, {"stl.FormulaClassifier.fit": lambda s: s.model.fit(s.x, s.y)})
add(partial(learner, fitted=True), {"stl.FormulaClassifier.predict": lambda s: s.model.predict(s.x)})


def answerer(large: bool, fitted: bool = False) -> SimpleNamespace:
    triples, questions = inputs.knowledge(50_000 if large else 150)
    model = ln.kbqa.QuestionAnswerer(steps=5 if fitted else 20)
    return SimpleNamespace(model=model.fit(triples, questions) if fitted else model, data=(triples, questions))


add(answerer, {"kbqa.QuestionAnswerer.fit": lambda s: s.model.fit(*s.data)})
add(answerer, {"kbqa.QuestionAnswerer.fit, no questions": lambda s: s.model.fit(s.data[0])})
add(
    partial(answerer, fitted=True),
    {
        "kbqa.QuestionAnswerer.remove_facts": lambda s: copy(s.model).remove_facts(s.data[0][:10]),
        "kbqa.QuestionAnswerer.ask": lambda s: s.model.ask("who wrote Book 7?"),
        "kbqa.QuestionAnswerer.ask, new wording": lambda s: s.model.ask("name the person who wrote [Book 7]"),
    },
)


def nodes(large: bool, fitted: bool = False) -> SimpleNamespace:
    x, edges, y = inputs.graph(20_000 if large else 200)
    model, data = ln.cyfa.NodeClassifier(), (x, edges, y, range(100), range(100, 200))
    return SimpleNamespace(model=model.fit(*data) if fitted else model, data=data)


def batches(large: bool) -> SimpleNamespace:
    x = torch.randn(100_000 if large else 500, 256)
    rows = torch.utils.data.TensorDataset(x, x[:, :5].argmax(1))
    return SimpleNamespace(loader=torch.utils.data.DataLoader(rows, batch_size=256))


def graphs(large: bool) -> SimpleNamespace:
    from torch_geometric.data import Data

    sizes = torch.randint(5, 40, (1000 if large else 40,)).tolist()
    found = [Data(x=torch.randn(n, 4), edge_index=torch.randint(n, (2, 3 * n))) for n in sizes]
    return SimpleNamespace(graphs=found, y=[n > 20 for n in sizes])


add(nodes, {"cyfa.NodeClassifier.fit": lambda s: s.model.fit(*s.data)})
add(nodes, {"cyfa.FrozenClassifier.fit": lambda s: ln.cyfa.FrozenClassifier(torch.nn.ReLU()).fit(*s.data[:3:2])})
add(partial(nodes, fitted=True), {"cyfa.NodeClassifier.predict": lambda s: s.model.predict(*s.data[:2])})
add(nodes, {"cyfa.NodeClassifier.fit, no features": lambda s: s.model.fit(None, *s.data[1:])})
add(batches, {"cyfa.FrozenClassifier.fit, streamed": lambda s: ln.cyfa.FrozenClassifier(torch.relu).fit(s.loader)})
add(graphs, {"cyfa.GraphClassifier.fit": lambda s: ln.cyfa.GraphClassifier().fit(s.graphs, s.y)})
