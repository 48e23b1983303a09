"""Span F1 against seqeval, on random tags that are often invalid."""

import random

import pytest

from logicnet.models.tags import span_f1

metrics = pytest.importorskip("seqeval.metrics")
schemes = pytest.importorskip("seqeval.scheme")


def random_tags(generator, prefixes, lengths):
    names = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "LOC"))]
    return [generator.choices(names, k=length) for length in lengths]


def in_iobes(sentences, prefixes):
    roles = dict(zip(prefixes, "BIES", strict=False)) | {"O": "O"}
    return [[roles[tag[0]] + tag[1:] for tag in tags] for tags in sentences]


@pytest.mark.parametrize(
    ("scheme", "prefixes"), [("bio", "BI"), ("bioes", "BIES"), ("bilou", "BILU"), ("bmes", "BMES")]
)
def test_both_scores_equal_seqevals(scheme, prefixes):
    generator = random.Random(0)
    for _ in range(40):
        lengths = [generator.randint(1, 9) for _ in range(12)]
        gold = random_tags(generator, prefixes, lengths)
        noise = random_tags(generator, prefixes, lengths)
        found = [
            [wrong if generator.random() < 0.25 else right for right, wrong in zip(*pair, strict=True)]
            for pair in zip(gold, noise, strict=True)
        ]
        both = in_iobes(gold, prefixes), in_iobes(found, prefixes)
        strict_scheme = schemes.IOB2 if scheme == "bio" else schemes.IOBES
        assert span_f1(gold, found, scheme) == pytest.approx(
            {
                "strict_f1": metrics.f1_score(*both, mode="strict", scheme=strict_scheme, zero_division=0),
                "lenient_f1": metrics.f1_score(*both, zero_division=0),
            }
        )


def test_in_iob1_a_b_is_valid_only_after_its_own_type():
    gold = [["I-PER", "B-PER", "O", "I-LOC"]]
    assert span_f1(gold, gold, "iob1") == {"strict_f1": 1, "lenient_f1": 1}
    assert span_f1(gold, [["I-PER", "B-PER", "O", "B-LOC"]], "iob1") == {"strict_f1": 0.8, "lenient_f1": 1}


def test_no_spans_score_zero():
    assert span_f1([["O"]], [["O"]], "bio") == {"strict_f1": 0, "lenient_f1": 0}
