"""The generator, with typed and missing givens, definitions and global constraints. Nothing here imports logicnet.

Each typed given is a function of a world's age, or in a sequence of its h, so a `World` needs no more fields.
"""

import datetime
import itertools
import json
import operator
import re

from oracle_generator import COLOURS, COUNTS, MARKS, Generator, clamp, compared, conjunction, counted, strict

COUNTRIES = ["DE", "FR", "US"]
NOTES = ["Late again", "later, maybe", "not LATE", "", "red", "late-night straße"]
WORDS = ["blue", "Red car"]
SEARCHES = {  # each with the notes that it finds
    'contains({}, "late")': {0, 2, 5},
    'contains({}, "not late", {{maybe}})': {1, 2},
    'contains({}, "STRASSE")': {5},
    'matches({}, "^[Ll]ate.*[en]$")': {0, 1, 5},
    r'matches({}, "\s[A-Z]")': {2},
    '{} = "red"': {4},
    '{} in {{"", "Late again", late}}': {0, 3},
}
PATTERNS = ["A* B?", "(A | B)+ C*", ". [^A] .*", "A{2} | [B C]{1,2}", "(A B)* .?"]


def country(age):
    return COUNTRIES[age % 3]


def signup(age):
    return datetime.date(2023, 11, 1) + datetime.timedelta(4 * age)


def seen(age):
    return datetime.datetime(2024, 2, 27) + datetime.timedelta(seconds=12_345 * age)


def income(age):
    return None if age % 5 < 2 else age


def typed_givens(ages):
    """The givens of rows with these ages, but for the sequence `word`."""
    return {
        "country": list(map(country, ages)),
        "tier": [1 + age % 2 * 2 for age in ages],
        "note": [NOTES[age % 6] for age in ages],
        "signup": list(map(signup, ages)),
        "seen": list(map(seen, ages)),
        "income": list(map(income, ages)),
    }


def settings(truth, world):
    """The truth under every way of settling its undecided tests, each on its own."""
    found = []
    tapes = [[]]
    while tapes:
        tape = tapes.pop()
        try:
            found.append(truth(world.binding("settle", tape[::-1].pop)))
        except IndexError:  # it has more tests than the tape has answers
            tapes += [[*tape, 0], [*tape, 1]]
    return found


def is_path(edges, start, end):
    """Walk from the start, and never have a choice."""
    left = list(edges)
    seen = [start]
    while len(onward := [edge for edge in left if seen[-1] in edge]) == 1:
        left.remove(onward[0])
        seen.append(sum(onward[0]) - seen[-1])
    return not left and seen[-1] == end and len(set(seen)) == len(seen)


class FullGenerator(Generator):
    """Draws these forms besides the plain ones. `declarations` grows by the definitions and tables that they need."""

    def __init__(self, rng, shape, numbers=False):
        super().__init__(rng, shape, numbers)
        self.declarations += "let lands = {DE, FR, US}; let most = 2\ngiven country: lands\ngiven tier: 1, 3\n"
        self.declarations += "given note: text; given signup: date; given seen: datetime; given income?\n"
        if shape == "sequence":
            self.declarations += "given word[*]: text\n"

    def of_row(self, name):
        return f"{name}[i]" if self.shape == "link" else name

    def atom(self, context):
        in_sequence = self.shape == "sequence"
        return self.one_of(
            (12, lambda: Generator.atom(self, context)),
            (4, lambda: self.typed_test(context)),
            (2, lambda: self.remainder(context)),
            (2, lambda: self.tuple_test(context)),
            (1, lambda: self.all_different(context)),
            (1.5 * (self.shape == "row"), lambda: self.path(context)),
            (1.5 * (in_sequence and context.whole), self.pattern),
            (1.0 * (in_sequence and context.whole), self.remainder_of_total),
            (0.5 * (in_sequence and context.clock is not None), lambda: self.near_the_end(context)),
            (1 * any(kind == "index" for _, kind in context.variables), lambda: self.list_item(context)),
        )

    def formula(self, context, depth):
        if depth == 0:
            return self.atom(context)
        return self.one_of(
            (6, lambda: Generator.formula(self, context, depth)),
            (1, lambda: self.exclusion([self.formula(context, depth // 3) for _ in range(self.rng.choice([2, 3]))])),
            (1, lambda: self.filtered(context)),
            (1.5, lambda: self.defined(context, self.formula(context.but(means=False), depth - 1))),
        )

    # Connectives and definitions.

    def exclusion(self, operands):
        texts, parts = zip(*operands, strict=True)

        def truth(w):
            first, second, *rest = (part(w) for part in parts)
            return abs(abs(first - second) - sum(rest))

        return "(" + self.rng.choice([" xor ", " ⊕ "]).join(texts) + ")", truth

    def filtered(self, context):
        first, second = next(self.names), next(self.names)
        inside = context.but(variables=(*context.variables, (first, "index"), (second, "index")))
        text, body = self.atom(inside)
        pairs = list(itertools.product([0, 1], repeat=2))
        binders = f"{first}, {second} in 0..most - 1"
        if self.rng.random() < 0.4:
            pairs = [(1, 0), (1, 1), (0, 1)]
            binders = f"({first}, {second}) in {{(1, 0), (1, 1), (0, {self.rng.choice(['1', '2 - 1'])})}}"
        test, passes = self.one_of(
            (2, lambda: (f"{first} <= {second}", lambda w: w.bound[first] <= w.bound[second])),
            (1, lambda: self.label(context)),
        )

        def cases(w):
            worlds = [w.binding(first, i).binding(second, j) for i, j in pairs]
            return [(passes(world), body(world)) for world in worlds]

        if self.rng.random() < 0.5:
            return f"(exists {binders} if {test}: {text})", lambda w: clamp(sum(map(conjunction, cases(w))))
        whole = f"(true and forall {binders} if {test}: {text})"
        return whole, lambda w: conjunction([truth if passed else 1 for passed, truth in cases(w)])

    def defined(self, context, formula):
        """The formula under a name. Each parameter is named after another of the variables that it is called with."""
        text, truth = formula
        name = f"d{next(self.names)}"
        free = [variable for variable, _ in context.variables] + [context.clock] * bool(context.clock)
        free += ["i", "j"] * (self.shape == "link")
        parameters = dict(zip(free, [*free[1:], "other"], strict=False))
        text = re.sub(r'"[^"]*"|\w+', lambda word: parameters.get(word[0], word[0]), text)
        head = f"{name}({', '.join(parameters.values())})" if free else name
        self.declarations += f"let {head} = (true and {text})\n"
        return f"{name}({', '.join(free)})" if free else name, truth

    def list_item(self, context):
        variable = self.rng.choice([name for name, kind in context.variables if kind == "index"])
        name = f"w{next(self.names)}"
        items = [self.rng.randrange(3) for _ in range(2)]
        self.declarations += f"let {name} = {items}\n"
        text, label = self.label(context)
        return f"{name}[{variable}] <= {text}", lambda w: items[w.bound[variable]] <= label(w)

    # Typed givens.

    def typed_test(self, context):
        rng = self.rng
        land, tier, note, day, time = map(self.of_row, ["country", "tier", "note", "signup", "seen"])
        mark = rng.choice(MARKS)
        k = rng.randrange(3)
        when = signup(rng.randrange(10, 40))
        moment = seen(rng.randrange(10, 40))
        search = rng.choice(list(SEARCHES))
        part, of = rng.choice(
            [("year", lambda d: d.year - 2023), ("month", lambda d: d.month), ("day", lambda d: d.day)]
            + [("weekday", datetime.date.isoweekday)]
        )
        label, truth = self.label(context)
        options = [
            (f"{land} {mark} {COUNTRIES[k]}", lambda w: compared(mark, w.age % 3, k)),
            (f'{land} in {{"DE", US}}', lambda w: country(w.age) != "FR"),
            (f"{tier} - 2 * {label} {mark} 1", lambda w: compared(mark, 1 + w.age % 2 * 2 - 2 * truth(w), 1)),
            (search.format(note), lambda w: w.age % 6 in SEARCHES[search]),
            (search.format(note), lambda w: w.age % 6 in SEARCHES[search]),
            (f'{day} {mark} date("{when}")', lambda w: compared(mark, (signup(w.age) - when).days, 0)),
            (f'max({day}, date("{when}")) - (date("{when}") - 4) > 8', lambda w: (signup(w.age) - when).days > 4),
            (f"{part}({day}) - 2023 * {int(part == 'year')} {mark} 1", lambda w: compared(mark, of(signup(w.age)), 1)),
            (f'{time} {mark} date("{moment}")', lambda w: compared(mark, (seen(w.age) - moment).total_seconds(), 0)),
            (f"hour({time}) {mark} {moment.hour}", lambda w: compared(mark, seen(w.age).hour, moment.hour)),
            (f"missing({self.of_row('income')})", lambda w: income(w.age) is None),
        ]
        if self.colours:
            colour, read = self.reference("c", context)
            options.append((f"{note} = {colour}", lambda w: w.age % 6 == 4 and read(w) == 0))
        if self.shape == "sequence":
            (first, one), (second, other) = [self.reference("h", context) for _ in range(2)]
            options += [
                (f'contains(word{first[1:]}, "red")', lambda w: one(w) == 1),
                (f"word{first[1:]} = word{second[1:]}", lambda w: one(w) is not None and one(w) == other(w)),
            ]
        return rng.choice(options)

    def with_missing_values(self, context, depth):
        """A crisp formula whose tests of a missing income ask the world to `settle` them."""
        rng = self.rng
        if depth == 0:
            limit = rng.randrange(15, 35)
            given = self.of_row("income")

            def test(w):
                return w.bound["settle"]() if income(w.age) is None else income(w.age) < limit

            spelled = rng.choice([f"{given} < {limit}", f"{2 * limit} > 2 * abs({given})"])
            return self.one_of((3, lambda: (spelled, test)), (2, lambda: self.label(context)))
        operands = [self.with_missing_values(context, rng.randrange(depth)) for _ in range(2)]
        kind = rng.choice(["not", "and", "or", "->", "<->", "xor", "count"])
        if kind == "xor":
            return self.exclusion(operands)
        if kind != "count":
            return self.connective(context, kind, operands[:1] if kind == "not" else operands)
        texts, parts = zip(*operands, strict=True)
        count, k = rng.choice(COUNTS), rng.randrange(3)
        return f"{count}({k}, {', '.join(texts)})", lambda w: counted(count, k, sum([part(w) for part in parts]))

    # Numbers and global constraints.

    def whole_term(self, context):
        return self.one_of(
            (2, lambda: self.label(context)),
            (3 * self.numeric, lambda: self.class_value(context)),
            (1, lambda: self.reference("h", context)),
        )

    def remainder(self, context):
        rng = self.rng
        texts, parts = zip(*(self.whole_term(context) for _ in range(rng.randrange(1, 5))), strict=True)
        weights = [rng.choice([1, 1, 2, -3]) for _ in parts]
        total = strict(lambda *values: 1 + sum(map(operator.mul, weights, values)), parts)
        divisor, by = rng.choice([("2", lambda w: 2), ("3", lambda w: 3), ("-3", lambda w: -3), self.label(context)])
        text = " + ".join(f"{weight} * {part}" for weight, part in zip(weights, texts, strict=True))
        value = strict(lambda left, right: left % right if right else None, [total, by])
        other, read = self.label(context)
        return self.chain([(f"(1 + {text}) % {divisor}", value), (f"{other} + 0", read)], [rng.choice(MARKS)])

    def remainder_of_total(self):
        options = [("a[s]", lambda y: y[1]), ("n[s]", lambda y: self.values[y[0]])]
        if self.colours:
            options[1] = ("c[s] in {red, blue}", lambda y: y[0] != 1)
        text, amount = self.rng.choice(options)
        modulus = self.rng.choice([2, 3])
        return f"(sum({text} for s) + 1) % {modulus} = 1", lambda w: sum(map(amount, w.y)) % modulus == 0

    def near_the_end(self, context):
        return f"{context.clock} >= last - 1", lambda w: w.t >= len(w.y) - 2

    def column(self, context):
        """Something to put in a tuple: its text, its value, and the values that it can take."""
        kinds = ["label", "country", "note"] + ["colour"] * 2 * self.colours + ["number"] * 2 * self.numeric
        match self.rng.choice(kinds):
            case "label":
                return *self.label(context), [0, 1]
            case "country":
                return self.of_row("country"), lambda w: country(w.age), COUNTRIES
            case "note":
                return self.of_row("note"), lambda w: NOTES[w.age % 6], NOTES[:3]
            case "colour":
                text, read = self.reference("c", context)
                return text, strict(COLOURS.__getitem__, [read]), COLOURS
        return *self.class_value(context), self.values

    def tuple_test(self, context):
        rng = self.rng
        texts, parts, values = zip(*(self.column(context) for _ in range(rng.choice([2, 2, 3]))), strict=True)
        rows = [row for row in itertools.product(*values) if rng.random() < 0.6]
        domain = "{" + ", ".join(f"({', '.join(map(json.dumps, row))})" for row in rows) + "}"
        if rng.random() < 0.4:
            name = f"t{next(self.names)}"
            header = [f"column {at}" for at in range(len(texts))]
            self.declarations += f'table "{name}" = {json.dumps([header, *rows * rng.choice([1, 30])])}\n'
            domain = f'table("{name}")'
        return f"({', '.join(texts)}) in {domain}", lambda w: tuple([part(w) for part in parts]) in rows

    def all_different(self, context):
        if self.shape == "sequence" and context.whole and self.rng.random() < 0.5:
            name = "c" if self.colours else "n"
            text = self.rng.choice([name, f"{name}[s] for s"])
            return f"all_different({text})", lambda w: len({y[0] for y in w.y}) == len(w.y)
        texts, parts = zip(*(self.whole_term(context) for _ in range(self.rng.choice([2, 3]))), strict=True)

        def differ(w):
            values = [value + at for at, part in enumerate(parts) if (value := part(w)) is not None]
            return len(set(values)) == len(values)

        return f"all_different({', '.join(f'{text} + {at}' for at, text in enumerate(texts))})", differ

    def pattern(self):
        pattern = self.rng.choice(PATTERNS)
        name, values = ("c", COLOURS) if self.colours else ("n", self.values)
        written = re.sub("[ABC]", lambda letter: str(values["ABC".index(letter[0])]), pattern)
        compiled = re.compile(pattern.replace(" ", ""))
        return f'matches({name}, "{written}")', lambda w: bool(compiled.fullmatch("".join("ABC"[y[0]] for y in w.y)))

    def path(self, context):
        square = [(0, 1), (2, 3), (0, 2), (1, 3)]
        graph, pairs = self.rng.choice([("grid(2, 2)", square), (None, [(0, 1), (1, 2), (0, 2), (2, 3)])])
        start = self.rng.randrange(4)
        end, where = self.rng.choice([("3", lambda w: 3), self.class_value(context), self.reference("h", context)])

        def holds(w):
            return is_path([pair for pair, on in zip(pairs, w.y[0], strict=False) if on], start, where(w))

        return f"path([a, b, e], {graph or pairs}, {start}, {end})", holds
