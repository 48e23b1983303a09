"""Random formulas in every form of the grammar, each with its meaning in plain Python. Nothing here imports logicnet.

A formula or a term is a pair: its text, and a function from a `World` to its value. A truth is a number in [0, 1], and
a term that has no value gives None.
"""

import itertools
import math
import operator
from dataclasses import dataclass, field

COLOURS = ["red", "green", "blue"]
TIE = 1e-9  # values are fractions with small denominators, so sides this close are equal
SPELLINGS = {
    "not": ["not ", "NOT ", "!", "~", "¬"],
    "and": ["and", "&", "&&", "∧"],
    "or": ["or", "|", "||", "∨"],
    "->": ["->", "=>", "→", "implies"],
    "<->": ["<->", "<=>", "↔", "iff"],
    "forall": ["forall", "∀"],
    "exists": ["exists", "∃"],
    "in": ["in", "∈"],
    "=": ["=", "=="],
    "!=": ["!=", "<>", "≠"],
    "<=": ["<=", "≤"],
    ">=": [">=", "≥"],
    "-": ["-", "−"],
    "*": ["*", "×"],
}
MARKS = ["<", "<=", "=", "!=", ">", ">="]
COUNTS = ["at_least", "at_most", "exactly"]


@dataclass
class World:
    """`y` and `given` hold a list for each position, or for each end of a link. `t` is the current position."""

    y: list
    given: list
    age: float
    t: int = 0
    bound: dict = field(default_factory=dict)

    def at(self, t):
        return World(self.y, self.given, self.age, t, self.bound)

    def binding(self, name, value):
        return World(self.y, self.given, self.age, self.t, {**self.bound, name: value})

    def steps(self):
        return [self.at(t) for t in range(len(self.y))]

    def read(self, table, column, position):
        return table[position][column] if 0 <= position < len(table) else None


def clamp(x):
    return min(max(x, 0.0), 1.0)


def conjunction(truths):
    return clamp(sum(truths) - len(truths) + 1)


def counted(kind, bound, total):
    """A bound that is not whole is rounded inwards."""
    if bound is None:
        return 0.0
    least = -math.inf if kind == "at_most" else math.ceil(bound - TIE)
    most = math.inf if kind == "at_least" else math.floor(bound + TIE)
    return clamp(min(total - least + 1, most + 1 - total)) if least <= most else 0.0


def compared(mark, left, right):
    if mark == "!=":
        return not compared("=", left, right)
    if left is None or right is None:
        return False
    if abs(left - right) < TIE:
        return "=" in mark
    return ("<" if left < right else ">") in mark


def strict(function, parts):
    """A term that has a value only where all its parts do."""

    def value(w):
        values = [part(w) for part in parts]
        return None if None in values else function(*values)

    return value


def constant(value):
    return lambda w: value


@dataclass(frozen=True)
class Context:
    """What a formula may use where it stands."""

    fractions: bool = False  # the given g, which only a soft rule may read as a truth
    means: bool = True
    clock: str | None = None  # the variable that runs over the sequence
    whole: bool = False  # forms about the whole sequence
    variables: tuple = ()  # (name, "index", "colour" or "label")

    def but(self, **changes):
        return Context(**{**vars(self), **changes})


class Generator:
    """Draws declarations, and then formulas about them.

    `shape` is "row", "sequence" or "link". With `numbers` there is a number output, and the formulas include those
    that the teacher refuses; without, it must serve them all.
    """

    def __init__(self, rng, shape, numbers=False):
        self.rng = rng
        self.shape = shape
        self.numbers = numbers
        self.names = (f"v{i}" for i in itertools.count())
        listed, self.values = rng.choice(
            [("1..3", [1, 2, 3]), ("1..3", [1, 2, 3]), ("{-1, 0, 2}", [-1, 0, 2]), ("3, 0..1,", [3, 0, 1])]
        )
        colours = rng.choice(["red, green, blue", '{red, "green", blue}'])
        if shape == "sequence":
            self.colours = rng.random() < 0.5  # the one class has names, or else numbers
            self.columns = {"c": 0, "n": 0, "a": 1, "y": 2}
            self.sizes = [3, 0]
            lines = [f"class c[*]: {colours}" if self.colours else f"class n[*]: {listed}", "label a[*]"]
            lines.append("given g[*], h[*], age")
        else:
            self.colours = True
            self.columns = {"a": 0, "b": 1, "e": 2, "c": 4, "n": 5, "y": 6}
            self.sizes = [0, 0, 0, 0, 3, 3]
            lines = ["label a, b, e[2]", f"class c: {colours}", f"class n[1]: {listed}", "given g, h, age"]
        if numbers:
            lines.append("number y[*]" if shape == "sequence" else "number y")
        if shape == "link":
            lines.append("link near")
        self.declarations = "\n".join(lines) + "\n"
        self.numeric = shape != "sequence" or not self.colours

    def spell(self, word):
        return (
            self.rng.choice(SPELLINGS.get(word, [word])) if self.rng.random() < 0.2 else SPELLINGS.get(word, [word])[0]
        )

    def one_of(self, *weighted):
        """Call one of some (weight, function) pairs."""
        weights, functions = zip(*weighted, strict=True)
        return self.rng.choices(functions, weights)[0]()

    # Names.

    def reference(self, name, context, index=None):
        """A label, class, number or given at some place. A class gives the position of its value."""
        rng = self.rng
        indices = []
        where = constant(0)
        if self.shape == "link":
            end = rng.randrange(2)
            indices.append("ij"[end])
            where = constant(end)
        elif self.shape == "sequence" and (context.clock is None or rng.random() < 0.07):
            position = rng.choice([0, 0, 0, 1, -2, 2, -1])
            indices.append({-1: "last", -2: "last - 1"}.get(position, str(position)))

            def where(w):
                return position if position >= 0 else len(w.y) + position

        elif self.shape == "sequence":
            offset = rng.choice([-2, -1, -1, 0, 0, 0, 1])
            indices.append(f"{context.clock}{offset:+}" if offset else context.clock)

            def where(w):
                return w.t + offset

        if index is not None:
            indices.append(str(index))
        text = name + (rng.choice([f"[{', '.join(indices)}]", f"[{']['.join(indices)}]"]) if indices else "")
        if name in "gh":
            return text, lambda w: w.read(w.given, "gh".index(name), where(w))
        column = self.columns[name] + (index or 0)
        return text, lambda w: w.read(w.y, column, where(w))

    def label(self, context):
        name, index = "a", None
        if self.shape != "sequence":
            name, index = self.rng.choice([("a", None), ("b", None), ("e", 0), ("e", 1)])
        text, read = self.reference(name, context, index)
        return text, lambda w: read(w) or 0

    def given_truth(self, context):
        text, read = self.reference("g" if context.fractions and self.rng.random() < 0.7 else "h", context)
        return text, lambda w: w.bound.get("as truth", float)(read(w) or 0)

    def class_value(self, context):
        text, read = self.reference("n", context, None if self.shape == "sequence" else 0)
        return text, strict(self.values.__getitem__, [read])

    def age(self):
        return ("age[i]" if self.shape == "link" else "age"), lambda w: w.age

    # Truths.

    def atom(self, context):
        return self.one_of(
            (8, lambda: self.label(context)),
            (4 * self.colours, lambda: self.colour_test(context)),
            (2 * self.numeric, lambda: self.number_test(context)),
            (1 + 3 * context.fractions, lambda: self.given_truth(context)),
            (3 + 6 * self.numbers, lambda: self.comparison(context)),
            (2, lambda: self.linear_comparison(context)),
            (0.3, lambda: self.rng.choice([("true", constant(1)), ("False", constant(0))])),
            (0.5 * (self.shape == "row"), lambda: self.rng.choice([("e[2]?", constant(0)), ("e[-1]?", constant(0))])),
            (10 * bool(context.variables), lambda: self.bound_atom(context)),
            (12 * context.whole, lambda: self.about_the_sequence(context)),
        )

    def colour_test(self, context):
        rng = self.rng
        text, read = self.reference("c", context)
        mark = rng.choice(["=", "=", "=", *MARKS])
        if rng.random() < 0.3:
            some = rng.sample(range(3), rng.randrange(3))
            negated = rng.random() < 0.3
            text = f"{text} {'not ' if negated else ''}{self.spell('in')} {{{', '.join(COLOURS[v] for v in some)}}}"
            return text, lambda w: (read(w) in some) != negated
        value = rng.randrange(3)
        sides = [(text, read), (rng.choice([COLOURS[value], f'"{COLOURS[value]}"']), constant(value))]
        if rng.random() < 0.15:
            sides[1] = self.reference("c", context)
        rng.shuffle(sides)
        return self.chain(sides, [mark])

    def number_test(self, context):
        rng = self.rng
        text, read = self.class_value(context)
        if rng.random() < 0.3:
            first, last = rng.randrange(-1, 3), rng.randrange(4)
            domain = rng.choice([f"{first}..{last}", f"{{{first}..{last}}}"])
            return f"{text} in {domain}", lambda w: read(w) is not None and first <= read(w) <= last
        value = rng.choice(self.values)
        return self.chain([(text, read), (str(value), constant(value))], [rng.choice(MARKS)])

    def bound_atom(self, context):
        name, kind = self.rng.choice(context.variables)
        if kind == "label":
            return name, lambda w: w.y[0][w.bound[name]]
        if kind == "colour":
            return self.chain([self.reference("c", context), (name, lambda w: w.bound[name])], [self.rng.choice(MARKS)])
        options = [(f"{name} > 0", lambda w: w.bound[name] > 0)]
        if self.shape == "row":
            options += [
                (f"e[{name}]", lambda w: w.y[0][2 + w.bound[name]]),
                (f"e[{name} + 1]?", lambda w: w.bound[name] == 0 and w.y[0][3]),
                (f"({name} > 0 -> e[{name} - 1])", lambda w: w.bound[name] == 0 or w.y[0][2]),
                (f"n[{name}]? >= {name}", lambda w: w.bound[name] == 0 and self.values[w.y[0][5]] >= 0),
            ]
        return self.rng.choice(options)

    def chain(self, sides, marks):
        texts, parts = zip(*sides, strict=True)
        text = texts[0] + "".join(f" {self.spell(mark)} {side}" for mark, side in zip(marks, texts[1:], strict=True))

        def holds(w):
            values = [part(w) for part in parts]
            return all(map(compared, marks, values, values[1:]))

        return text, holds

    def comparison(self, context):
        """Any terms. They hold means and thirds, or givens, since floats cannot hold a third inside abs or min."""
        rng = self.rng
        with_givens = self.numbers or rng.random() < 0.5
        context = context.but(whole=False, means=context.means and not with_givens)
        sides = [self.term(context, depth, with_givens) for depth in rng.choice([(1, 0), (2, 0), (1, 1), (0, 1, 0)])]
        if rng.random() < 0.05:
            (left, first), (right, second) = self.term(context, 0, with_givens), self.term(context, 0, with_givens)
            sides[0] = f"norm({left}, {right})", strict(math.hypot, [first, second])
        if rng.random() < 0.08:
            text, value = sides[0]
            return f"{text} in [0, 1..2]", lambda w: any(compared("=", value(w), k) for k in range(3))
        return self.chain(sides, [rng.choice(MARKS) for _ in sides[1:]])

    def linear_comparison(self, context):
        """A weighted sum with awkward coefficients, against a constant or a given."""
        rng = self.rng
        context = context.but(whole=False)
        coefficients = [("", 1), ("", 1), ("2 * ", 2), ("0.1 * ", 0.1), ("0.2 * ", 0.2), ("1/3 * ", 1 / 3)]
        terms = []
        for _ in range(rng.randrange(1, 5)):
            text, value = self.one_of(
                (3, lambda: self.label(context)),
                (3 * self.numeric, lambda: self.class_value(context)),
                (1, lambda: self.as_number(self.formula(context.but(means=False), 0))),
                (context.means, lambda: self.connective(context, "mean", [self.label(context) for _ in range(3)])),
            )
            prefix, coefficient = rng.choice(coefficients)
            sign = rng.choice([1, 1, 1, -1])
            terms.append((f"{'+' if sign > 0 else '-'} {prefix}{text}", sign * coefficient, value))
        texts, weights, parts = zip(*terms, strict=True)
        total = strict(lambda *values: sum(map(operator.mul, weights, values)), parts)
        k = rng.randrange(4)
        age, _ = self.age()
        bound = rng.choice(
            [
                (f"{k} / 3", constant(k / 3)),
                (f"{k}e-1 + 0", constant(k / 10)),
                (f"{k} + 0", constant(k)),
                (f"{age} / 10 - 2", lambda w: w.age / 10 - 2),
                (f"({age} - 20) / 3", lambda w: (w.age - 20) / 3),
                self.reference("h", context),
            ]
        )
        return self.chain([(" ".join(texts), total), bound], [rng.choice(MARKS)])

    def formula(self, context, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.2:
            return self.atom(context)
        kinds = ["not", "and", "or", "or", "->", "->", "<->", "count", "count", "call", "quantifier"]
        kind = rng.choice([*kinds, "mean"] if context.means else kinds)
        if kind == "quantifier":
            return self.quantifier(context, depth - 1)
        if kind == "count":
            return self.count(context, [self.formula(context, depth // 3) for _ in range(rng.randrange(1, 5))])
        if kind == "call":
            kind = rng.choice(["all", "any"])
        size = {"not": 1, "->": 2, "<->": 2, "all": rng.randrange(3), "any": rng.randrange(3)}.get(kind)
        operands = [self.formula(context, depth - 1) for _ in range(rng.randrange(2, 4) if size is None else size)]
        return self.connective(context, kind, operands)

    def connective(self, context, kind, operands):
        texts = [text for text, _ in operands]
        parts = [part for _, part in operands]
        if kind in ("mean", "all", "any"):
            text = f"{kind}({', '.join(texts)})"
        elif kind == "not":
            text = f"({self.spell('not')}({texts[0]}))"
        else:
            text = "(" + f" {self.spell(kind)} ".join(texts) + ")"
        meaning = MEANINGS[kind]
        return text, lambda w: meaning([part(w) for part in parts])

    def count(self, context, operands):
        rng = self.rng
        texts, parts = zip(*operands, strict=True)
        kind, k = rng.choice(COUNTS), rng.randrange(len(operands) + 1)
        age, _ = self.age()
        limit, bound = self.one_of(
            (6, lambda: (str(k), constant(k))),
            (1, lambda: self.reference("h", context)),
            (1, lambda: (f"{age} / 10 - 1", lambda w: w.age / 10 - 1)),
            (0.5 * self.numeric, lambda: self.class_value(context)),
        )
        listed = rng.choice(["{}", "{}", "[{}]", "{{{},}}"]).format(", ".join(texts))
        return f"{kind}({limit}, {listed})", lambda w: counted(kind, bound(w), sum(part(w) for part in parts))

    def binder(self, context):
        """A new variable: its name, the text that binds it, its values, and the context inside."""
        name = next(self.names)
        options = [("index", "0..1", [0, 1]), ("index", "{1, 0}", [1, 0])]
        if self.colours:
            options.append(("colour", "{red, blue}", [0, 2]))
        if self.shape == "row":
            options += [("label", "{a, b}", [0, 1]), ("label", "e", [2, 3])]
        kind, domain, values = self.rng.choice(options)
        inside = context.but(variables=(*context.variables, (name, kind)))
        return name, f"{name} {self.spell('in')} {domain}", values, inside

    def quantifier(self, context, depth):
        rng = self.rng
        name, binder, values, inside = self.binder(context)
        text, body = self.formula(inside, min(depth, 1))
        kind = rng.choice(
            ["forall", "exists", "generator", "filtered", "unranged" if self.shape == "row" else "exists"]
        )

        def truths(w):
            return [body(w.binding(name, value)) for value in values]

        if kind == "forall":  # with a "true", since a forall that starts a rule makes a grounding for each value
            return f"(true and {self.spell(kind)} {binder}: {text})", lambda w: conjunction(truths(w))
        if kind == "exists":
            return f"({self.spell(kind)} {binder}: {text})", lambda w: clamp(sum(truths(w)))
        other = next(self.names)
        if kind == "unranged":
            whole = f"(exists {binder}, {other}: e[{other}] and {text})"
            return whole, lambda w: clamp(sum(conjunction([e, truth]) for e in w.y[0][2:4] for truth in truths(w)))
        count, k = rng.choice(COUNTS), rng.randrange(3)
        generator = f"{text} for {binder}"
        if kind == "filtered":
            generator = f"({text} for {binder} for {other} in 0..2 if {other} = 1)"
        if self.shape == "row" and rng.random() < 0.3:
            return f"{count}({k}, e, {generator})", lambda w: counted(count, k, sum(truths(w)) + sum(w.y[0][2:4]))
        return f"{count}({k}, {generator})", lambda w: counted(count, k, sum(truths(w)))

    def about_the_sequence(self, context):
        rng = self.rng
        inside = Context(means=self.numbers, clock="s", variables=context.variables)
        text, body = self.formula(inside, rng.randrange(2))
        if rng.random() < 0.1:
            return "any(a)", lambda w: any(y[1] for y in w.y)

        def truths(w):
            return [body(step) for step in w.steps()]

        kind, k, mark = rng.choice(COUNTS), rng.randrange(3), rng.choice(MARKS)
        options = [
            (f"{kind}({k}, {text} for s)", lambda w: counted(kind, k, sum(truths(w)))),
            (f"(exists s: {text})", lambda w: clamp(sum(truths(w)))),
            (f"(not (forall s: {text}))", lambda w: 1 - conjunction(truths(w))),
            (f"count({text} for s) {mark} {k}", lambda w: compared(mark, sum(truths(w)), k)),
        ]
        positive = self.numeric and min(self.values) >= 0  # the teacher counts only upwards
        term, value = self.class_value(inside) if positive and rng.random() < 0.6 else self.label(inside)
        options.append(
            (
                f"sum(2 * {term} for s) {mark} {2 * k}",
                lambda w: compared(mark, sum(2 * (value(step) or 0) for step in w.steps()), 2 * k),
            )
        )
        if self.numbers:
            free, amount = self.term(inside.but(means=False), 1, True)

            def mean(w):
                return sum(truths(w)) / len(w.y) if w.y else 1

            def total(w):
                return sum(amount(step) or 0 for step in w.steps())

            options += [
                (f"mean({text} for s) {mark} 0.5", lambda w: compared(mark, mean(w), 0.5)),
                (f"sum({free} for s) {mark} {k}", lambda w: compared(mark, total(w), k)),
                (f"sum({free} for s) {mark} count(a)", lambda w: compared(mark, total(w), sum(y[1] for y in w.y))),
                (f"{kind}(age / 10, a)", lambda w: counted(kind, w.age / 10, sum(y[1] for y in w.y))),
            ]
            if context.means:
                options.append((f"mean({text} for s)", mean))
        return rng.choice(options)

    # Numbers.

    def as_number(self, formula):
        text, truth = formula
        return f"(true and {text})", truth  # with brackets alone, a given would be a number and not a truth

    def probability(self, context):
        """At an assignment, the probability of a formula is its truth."""
        if self.shape == "row" and self.rng.random() < 0.5:
            text, truth = self.connective(context, self.rng.choice(["and", "or"]), [self.label(context) for _ in "ab"])
        else:
            text, truth = self.label(context)
        return f"p({text})", truth

    def leaf(self, context, with_givens):
        rng = self.rng
        literals = [0, 1, 1, 2, 3, 0.5, 1.5] if with_givens else [0, 1, 1, 2, 0.5, 0.1, 0.3]
        value = rng.choice(literals)
        age, _ = self.age()
        inner = context.but(fractions=context.fractions and with_givens)

        def scaled_class():  # a bare class may only equal one of its values
            text, read = self.class_value(context)
            return f"(1 * {text})", read

        return self.one_of(
            (3, lambda: (str(value), constant(value))),
            (3, lambda: self.label(context)),
            (2 * self.numeric, scaled_class),
            (1, lambda: self.as_number(self.small_formula(inner, with_givens))),
            (with_givens, lambda: self.reference("g" if context.fractions else "h", context)),
            (with_givens, lambda: (f"({age} / 8 - 2)", lambda w: w.age / 8 - 2)),
            (with_givens * bool(context.clock), lambda: (f"(1 * {context.clock})", lambda w: w.t)),
            (0.2 * (self.shape == "row"), lambda: ("(1 * n[1]?)", constant(None))),
            (6 * self.numbers, lambda: self.reference("y", context)),
            (self.numbers, lambda: self.probability(context)),
        )

    def small_formula(self, context, with_givens):
        """A truth to use as a number, which may well be a fraction."""
        rng = self.rng
        kind = rng.choice(["not", "and", "or", "->", "<->", "count", "mean" if context.means else "and"])
        operands = [self.label(context), self.given_truth(context) if with_givens else self.label(context)]
        if context.means and rng.random() < 0.5:
            operands[1] = self.connective(context, "mean", [self.label(context) for _ in range(rng.choice([2, 3]))])
        rng.shuffle(operands)
        if kind == "count":
            return self.count(context, operands)
        return self.connective(context, kind, operands[:1] if kind == "not" else operands)

    def term(self, context, depth, with_givens):
        rng = self.rng
        if depth == 0:
            return self.leaf(context, with_givens)
        kind = rng.choice(["+", "+", "-", "*", "/", "sign", "abs", "min", "max", "sum", "count"])
        if kind == "count":
            texts, parts = zip(*(self.small_formula(context, with_givens) for _ in range(2)), strict=True)
            return f"count({', '.join(texts)})", lambda w: sum(part(w) for part in parts)
        size = {"sign": 1, "abs": 1, "/": 1, "*": 2, "-": 2}.get(kind, rng.randrange(2, 4))
        operands = [self.term(context, rng.randrange(depth), with_givens) for _ in range(size)]
        if kind == "/":
            operands.append(
                self.one_of(
                    (1, lambda: ("2", constant(2))),
                    (2, lambda: self.label(context)),
                    (self.numeric * (not with_givens), lambda: self.class_value(context)),
                    (2 * with_givens, lambda: self.reference("h", context)),
                )
            )
        if kind == "sum":  # which leaves out what is outside an array, and is "+" for the rest
            operands = [self.label(context) if self.is_outside(text) else (text, part) for text, part in operands]
        texts, parts = zip(*operands, strict=True)
        if kind == "sign":
            sign = rng.choice([1, -1, -1])
            return f"({'+' if sign > 0 else '-'}{texts[0]})", strict(lambda x: sign * x, parts)
        if kind == "sum" and self.shape == "row" and rng.random() < 0.3:
            return f"sum({', '.join(texts)}, n[1]?)", strict(OPERATIONS[kind], parts)
        if kind.isalpha():
            return f"{kind}({', '.join(texts)})", strict(OPERATIONS[kind], parts)
        return "(" + f" {self.spell(kind)} ".join(texts) + ")", strict(OPERATIONS[kind], parts)

    def is_outside(self, text):
        return "?" in text


MEANINGS = {
    "not": lambda x: 1 - x[0],
    "and": conjunction,
    "all": conjunction,
    "or": lambda x: clamp(sum(x)),
    "any": lambda x: clamp(sum(x)),
    "->": lambda x: clamp(1 - x[0] + x[1]),
    "<->": lambda x: 1 - abs(x[0] - x[1]),
    "mean": lambda x: sum(x) / len(x),
}
OPERATIONS = {
    "+": lambda *x: sum(x),
    "sum": lambda *x: sum(x),
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a / b if b else None,
    "abs": abs,
    "min": min,
    "max": max,
}
