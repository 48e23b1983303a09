"""A recommender on MovieLens that also obeys three rules of common sense, taught by a fuzzy loss.

python examples/movielens.py MOVIELENS_FOLDER --seeds 3

Each user's latest fifth of ratings is the test set, and the tenth before it is for validation. A score in [0, 1]
stands for 0.5 to 5 stars, and a user's taste for a genre is the mean score of its 30 most rated films.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

import logicnet as ln
from logicnet.training.loop import Settings, Step, seeded, train

RULES = ln.Rules("""
label likes_scifi, likes_horror, likes_children, interstellar, matrix
given action_share, recent_share
taste_implies_film: likes_scifi -> interstellar
tastes_exclude: not (p(likes_horror) > 0.75 and p(likes_children) > 0.75)
from_features: action_share > 0.3 and recent_share > 0.3 -> p(matrix) >= 0.75
""")
GENRES, FILMS = ("Sci-Fi", "Horror", "Children"), ("Interstellar (2014)", "Matrix, The (1999)")
LOGIC = {"and": "min", "or": "max", "implies": "lukasiewicz"}


class Recommender(nn.Module):
    """Matrix factorisation with biases."""

    def __init__(self, users: int, films: int, size: int = 16) -> None:
        super().__init__()
        self.users, self.films = (nn.Parameter(0.03 * torch.randn(count, size + 1)) for count in (users, films))

    def forward(self, users: Tensor, films: Tensor) -> Tensor:
        """`users` and `films` broadcast against each other."""
        user, film = (nn.functional.embedding(*pair) for pair in ((users, self.users), (films, self.films)))
        return (0.7 + user[..., 0] + film[..., 0] + (user[..., 1:] * film[..., 1:]).sum(-1)).sigmoid()


class Data:
    def __init__(self, folder: Path) -> None:
        ratings = pd.read_csv(next(folder.glob("ratings.csv*"))).sort_values("timestamp", kind="stable")
        films = pd.read_csv(folder / "movies.csv")
        ratings["user"], ratings["film"] = (
            pd.factorize(ratings["userId"])[0],
            films.set_index("movieId").index.get_indexer(ratings["movieId"]),
        )
        age = ratings.groupby("user")["timestamp"].rank(method="first", pct=True)
        parts = ratings[age <= 0.7], ratings[(age > 0.7) & (age <= 0.8)], ratings[age > 0.8]
        self.train, self.valid, self.test = (
            [torch.tensor(p[c].to_numpy()) for c in ("user", "film", "rating")] for p in parts
        )
        self.users, self.films = ratings["user"].nunique(), len(films)
        seen = parts[0].join(films[["title", "genres"]], on="film")
        best_known = [seen[seen["genres"].str.contains(genre)]["film"].value_counts().index[:30] for genre in GENRES]
        named = [films.index[films["title"] == title] for title in FILMS]
        self.asked = torch.tensor([film for some in (*best_known, *named) for film in some])
        traits = {
            "action_share": seen["genres"].str.contains("Action"),
            "recent_share": seen["title"].str.contains(r"\(20\d\d\)"),
        }
        self.given = {
            name: torch.tensor(trait.groupby(seen["user"]).mean().to_numpy()) for name, trait in traits.items()
        }

    def opinions(self, model: Recommender) -> Tensor:
        """The five columns that the rules speak of, for every user."""
        scores = model(torch.arange(self.users)[:, None], self.asked)
        return torch.cat(
            [scores[:, : -len(FILMS)].unflatten(1, (len(GENRES), -1)).mean(2), scores[:, -len(FILMS) :]], 1
        )


def errors(model: Recommender, users: Tensor, films: Tensor, stars: Tensor) -> Tensor:
    return (0.5 + 4.5 * model(users, films) - stars.float()).square()


def fitted(data: Data, weights: nn.Module | None) -> Recommender:
    model, size = Recommender(data.users, data.films), len(data.train[0])

    def loss(step: Step) -> Tensor:
        total = errors(model, *(column[step.rows] for column in data.train)).mean()
        total = total + 6 * (model.users.square().sum() + model.films.square().sum()) / size
        if weights is None:
            return total
        return total + weights(
            RULES.fuzzy_loss(data.opinions(model), LOGIC, data.given, by_rule=True, from_logits=False)
        )

    settings = Settings(epochs=20, batch_size=4096, learning_rate=0.01, patience=20, decay=True)
    train(model, loss, size, settings)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--validate", action="store_true", help="score on the validation ratings")
    options = parser.parse_args()
    data, rows = Data(options.folder), []
    ways = {
        "plain": lambda: None,
        "softmax weights": lambda: ln.SoftmaxWeights(RULES),
        "dual ascent": lambda: ln.DualAscent(RULES, rate=5),
    }
    for name, weights in ways.items():
        for seed in range(options.seeds):
            with seeded(seed):
                model = fitted(data, weights())
            with torch.no_grad():
                rmse = errors(model, *(data.valid if options.validate else data.test)).mean().sqrt().item()
                broken = (~RULES.check(data.opinions(model), data.given)).sum(0).tolist()
            rows.append(
                {"loss": name, "RMSE": rmse, "broken": sum(broken), **dict(zip(RULES.names, broken, strict=True))}
            )
    print(f"RMSE in stars, and how many of {data.users} users break each rule")
    print(
        pd.DataFrame(rows)
        .groupby("loss", sort=False)
        .agg(["mean", "std"] if options.seeds > 1 else "mean")
        .round(4)
        .to_string()
    )


if __name__ == "__main__":
    main()
