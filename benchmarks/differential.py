"""Generated rule sets through every query, against an oracle that shares no code with logicnet.

    python benchmarks/differential.py --cases 20000

Each case goes through `check` and `violations`. Unless `--everything` is given, the teacher's queries take the two
back ends in turn, and so do the fuzzy logics, DL2 and `project`. The exit status is 1 if any case disagrees.
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from oracle_queries import agree, case_of  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--everything", action="store_true", help="every back end and penalty on every case")
    options = parser.parse_args()
    ran = Counter()
    failed = []
    for done, seed in enumerate(range(options.first, options.first + options.cases), 1):
        try:
            ran.update(agree(seed, options.everything))
        except BaseException as error:  # pytest's own failures are no `Exception`
            if isinstance(error, KeyboardInterrupt):
                raise
            failed.append(seed)
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(
                f"seed {seed}: {type(error).__name__} in {where.name}: {error}\n{case_of(seed)[1].text}\n", flush=True
            )
        if done % 1000 == 0 or done == options.cases:
            print(
                f"{done} cases, {len(failed)} disagree, {time.process_time():.0f} CPU seconds: {dict(ran)}", flush=True
            )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
