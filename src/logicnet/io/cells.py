"""How people spell the cells and the headings of any file. Readers that need no pandas use this too."""

import re
import unicodedata

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
TRUTHS = dict.fromkeys(("true", "yes", "y", "t"), "1") | dict.fromkeys(("false", "no", "n", "f"), "0")
PARTS = {"train": ("train", "training"), "val": ("val", "valid", "validation", "dev"), "test": ("test", "testing")}
_SPACING = re.compile(r"[\s_]+")
_WHOLE = re.compile(r"[+-]?\d{1,15}([.,]0*|\.\d+[eE][+-]?\d\d?)?")


def fold(name: str) -> str:
    """A name without the differences that people do not mean: case, spacing, Unicode form, a text marker.

    >>> fold(" Net_Price") == fold("net price")
    True
    """
    return _SPACING.sub("", unicodedata.normalize("NFKC", name)).casefold().removeprefix("'")


def fold_heading(heading: str) -> str:
    """`fold`, and without punctuation too."""
    return re.sub(r"\W", "", fold(heading))


def heading_words(heading: str) -> list[str]:
    """The words and numbers of a heading, in lower case.

    >>> heading_words("PassengerId"), heading_words("paid_in_2024")
    (['passenger', 'id'], ['paid', 'in', '2024'])
    """
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def tidy(name: str) -> str:
    """A name as it is stored: trimmed, with plain spaces, and in one Unicode form."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", name).replace("\xa0", " ")
    return name.strip()


def without_period(word: str) -> str:
    """A keyword without the period that someone typed after it."""
    if word.endswith(".") and word[-2:-1].isalpha():
        return word[:-1]
    return word


def as_text(value: object) -> str:
    """A Python value as a name; "" for None, and for NumPy's and pandas' missing values."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT"):
        return ""
    return str(value)


def label_text(label: object) -> str:
    """One spelling for 1, 1.0, "+1" and "1.000e+00"."""
    text = str(label).strip().replace("\u2212", "-")
    if _WHOLE.fullmatch(text):
        value = float(text.replace(",", "."))
        if value.is_integer():
            return str(int(value))
    return str(label).strip()


def spelling_key(name: str) -> str:
    """What all spellings of one value share. The case of a single letter counts, since "a" and "A" may be two classes.

    >>> {spelling_key(name) for name in ("Gold", "gold.", " GOLD")}, spelling_key("A"), spelling_key("7.0")
    ({'gold'}, 'A', '7')
    """
    name = without_period(name.strip())
    return name if len(name) == 1 else label_text(fold(name))
