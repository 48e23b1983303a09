"""Telling the other Latin code pages from Windows-1252, in which their bytes are valid too.

The evidence is enough to refuse a file, and not to read it: a list of names from many countries fits several pages.
"""

import re
from collections import Counter

# The accented letters of each language.
_WESTERN = (
    "àâæçéèêëîïôœùûüÿ",
    "áéíñóúüºª",
    "áâãàçéêíóôõúüºª",
    "àèéìíòóùú",
    "àçèéíïòóúü",
    "äöüßé",
    "åæøéèóòô",
    "åäöéšž",
    "áæðéíóöúýþø",
    "äõöüšž",
)
_OTHERS = {
    "cp1250": ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "ăâîşţ", "čćđšž"),
    "cp1254": ("âçğıîöşüû",),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
}
# Western names from several countries may fit such an alphabet by chance, but seldom with one of these.
_RARE_IN_THE_WEST = set("šžýþðõûì³¹¿œ")
_SHARED = bytes(range(128)) + "‘’“”„–—…«»°€\xa0".encode("cp1252")  # the same in all these pages
_ACCENTED_WORD = re.compile(rb"(?<![A-Za-z\x80-\xff])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*+")
# Single words that no Western language has: £ódŸ, Poznañ, Dvoøák, Plzeò, Èeský, Petroviæ, Brãila, Ýzmir.
_MISREAD = re.compile(
    r"[a-z][³¹¾¿¯¥£¼º±¶Ÿ][a-z\xdf-\xff]|^[£¯¥¼ª¦][a-z\xdf-\xff]{2}|^³[a-z]|œ[æwmcr³]|ñ([^aeiouáéíóúü]|$)"
    r"|ø[áí]|eò$|^È[aeiou]|iæ$|ã[^oeis]"
    r"|[a-z]{3}[crzvgu]ã$|ºt|[a-z]þ[aiklmtý]|ý.*[çü]|[çü].*[ýðþ]|^Ý[a-z]|[a-z]{3}ý$"
)


def misread_word(content: bytes) -> tuple[str, str] | None:
    """If Windows-1252 seems to be the wrong code page, a word as it reads it, and the likelier page.

    >>> misread_word("Łódź".encode("cp1250")), misread_word("Köln, Málaga, Tromsø".encode("cp1252"))
    (('£ódŸ', 'cp1250'), None)
    """
    words = [word for word in dict.fromkeys(_ACCENTED_WORD.findall(content)) if 2 < len(word) < 40]
    words = [word for word in words if re.search(rb"[A-Za-z]", word)][:5_000]
    western = [word.decode("cp1252", "replace") for word in words]
    accents = b"".join(words).translate(None, _SHARED)
    if not accents:
        return None
    fits = {page: _best_fit(accents, page, alphabets) for page, alphabets in _OTHERS.items()}
    page = max(fits, key=fits.__getitem__)
    misread = list(filter(_MISREAD.search, western))
    if len(misread) > len(words) / 10:
        return misread[0], page
    has_rare_letter = not _RARE_IN_THE_WEST.isdisjoint(accents.decode("cp1252", "replace").lower())
    if has_rare_letter and fits[page] >= 0.9 and fits[page] > _best_fit(accents, "cp1252", _WESTERN):
        differing = (read for word, read in zip(words, western, strict=True) if read != word.decode(page, "replace"))
        return next(((word, page) for word in differing), None)
    return None


def _best_fit(accents: bytes, page: str, alphabets: tuple[str, ...]) -> float:
    """The largest share of the bytes that are letters of one alphabet."""
    counts = Counter(accents.decode(page, "replace").lower())
    return max(sum(counts[letter] for letter in alphabet) for alphabet in alphabets) / len(accents)
