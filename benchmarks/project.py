"""project on 1,024 rows, against loops over three solvers and against PiShield. Forward only, one thread each.

Each peer's time is given as a multiple of logicnet's.

python benchmarks/project.py
"""

import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import daqp
import numpy as np
import osqp
import torch
from pishield.shield_layer import build_shield_layer
from scipy import optimize, sparse
from timing import milliseconds
from torch import Tensor

import logicnet as ln

ROWS, SCIPY_ROWS = 1024, 64


def jobs() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each job is the set a y <= b."""
    random, eye = np.random.default_rng(0), np.eye
    dense, thin = random.integers(-3, 4, (20, 10)), np.zeros((60, 40))
    for row in thin:
        row[random.choice(40, 3, replace=False)] = random.choice([-2, -1, 1, 2], 3)
    return {
        "Steel plates: 4 rules, 27 numbers": (eye(27)[[0, 2, 8, 9]] - eye(27)[[1, 3, 9, 7]], np.zeros(4)),
        "20 numbers in order": (eye(20)[:-1] - eye(20)[1:], np.zeros(19)),
        "Budget on 50 numbers, each 0 or more": (np.vstack([-eye(50), np.ones(50)]), eye(51)[-1] * 5),
        "20 dense rules, 10 numbers": (dense.astype(float), np.ones(20)),
        "60 sparse rules, 40 numbers": (thin, np.ones(60)),
        "4-ary tree of 100": (eye(100)[1:] - eye(100)[np.arange(99) // 4], np.zeros(99)),
    }


def written(a: np.ndarray, b: np.ndarray) -> ln.Rules:
    sums = [" + ".join(f"{c:g} * y[{i}]" for i, c in enumerate(row) if c) for row in a]
    return ln.Rules(
        "\n".join([f"number y[{a.shape[1]}]", *(f"{s} <= {limit}" for s, limit in zip(sums, b, strict=True))])
    )


def with_daqp(a: np.ndarray, b: np.ndarray, reuse: bool) -> Callable[[Tensor], Tensor]:
    """A fresh solve for each row, or one model that is set up once and updated."""
    hessian, model = np.eye(a.shape[1]), daqp.Model()
    model.setup(hessian, np.zeros(a.shape[1]), a, b, np.full_like(b, -1e30))

    def solve(point: np.ndarray) -> np.ndarray:
        if not reuse:
            return daqp.solve(hessian, point, a, b)[0]
        model.update(f=point)
        return model.solve()[0].copy()

    return lambda x: torch.from_numpy(np.array([solve(point) for point in -x.double().numpy()])).float()


def with_osqp(a: np.ndarray, b: np.ndarray) -> Callable[[Tensor], Tensor]:
    """One model that is set up once, with tolerances that give about the accuracy of float32."""
    model, size = osqp.OSQP(), a.shape[1]
    matrices = sparse.csc_matrix(np.eye(size)), np.zeros(size), sparse.csc_matrix(a), np.full_like(b, -np.inf), b
    model.setup(*matrices, verbose=False, eps_abs=1e-6, eps_rel=1e-6)

    def solve(point: np.ndarray) -> np.ndarray:
        model.update(q=point)
        return model.solve(raise_error=True).x.copy()

    return lambda x: torch.from_numpy(np.array([solve(point) for point in -x.double().numpy()])).float()


def with_scipy(a: np.ndarray, b: np.ndarray) -> Callable[[Tensor], Tensor]:
    """SLSQP with exact gradients. It is so slow that it gets only the first rows, and its time is scaled up."""
    limits = {"type": "ineq", "fun": lambda y: b - a @ y, "jac": lambda y: -a}

    def solve(point: np.ndarray) -> np.ndarray:
        def distance(y: np.ndarray) -> tuple[float, np.ndarray]:
            return (y - point) @ (y - point) / 2, y - point

        return optimize.minimize(distance, point, jac=True, constraints=limits, method="SLSQP").x

    return lambda x: torch.from_numpy(np.array([solve(point) for point in x[:SCIPY_ROWS].double().numpy()])).float()


def with_pishield(a: np.ndarray, b: np.ndarray) -> Callable[[Tensor], Tensor]:
    lines = ["ordering " + " ".join(f"y_{i}" for i in range(a.shape[1]))]
    for row, limit in zip(-a, 0 - b, strict=True):
        terms = (f"{'+-'[int(c < 0)]} {f'{abs(c):g}' * int(abs(c) != 1)}y_{i}" for i, c in enumerate(row) if c)
        lines.append(f"{' '.join(terms).removeprefix('+ ')} >= {limit:g}")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        (path := Path(folder, "rules.txt")).write_text("\n".join(lines))
        layer = build_shield_layer(a.shape[1], str(path), requirements_type="linear")
    return lambda x: layer(x.clone())


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Job | logicnet, ms | SciPy | OSQP | DAQP | DAQP, model reused | PiShield | PiShield's distance |")
    print("| --- " * 8 + "|")
    for name, (a, b) in jobs().items():
        rules, x = written(a, b), torch.randn(ROWS, a.shape[1])
        methods = {"ours": rules.project, "loop": with_daqp(a, b, False), "reused": with_daqp(a, b, True)}
        methods |= {"osqp": with_osqp(a, b), "scipy": with_scipy(a, b)}
        nearest = rules.project(x)
        for key, method in methods.items():
            found = method(x)
            torch.testing.assert_close(found, nearest[: len(found)], atol=1e-3 if key == "osqp" else 1e-5, rtol=0)
        # PiShield eliminates variables one by one, which multiplies the rules of the two random jobs at each step.
        if "dense" not in name and "sparse" not in name:
            methods["shield"] = with_pishield(a, b)
        ms = milliseconds({key: lambda f=method, x=x: f(x) for key, method in methods.items()}, rounds=3)
        ms["scipy"] *= ROWS / SCIPY_ROWS
        shield = "not run | "
        if "shield" in ms:
            farther = (methods["shield"](x) - x).norm(dim=1).mean() / (nearest - x).norm(dim=1).mean()
            shield = f"{ms['shield'] / ms['ours']:.1f}x | {farther:.2f}x"
        loops = " | ".join(f"{ms[key] / ms['ours']:.1f}x" for key in ("scipy", "osqp", "loop", "reused"))
        print(f"| {name} | {ms['ours']:.2f} | {loops} | {shield} |", flush=True)


if __name__ == "__main__":
    main()
