"""When two labels are one label written in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_DASH, _APOSTROPHE = re.compile("[\u2010-\u2015\u2212]"), re.compile("[\u2018\u2019]")
_ODD_SPACE = re.compile(r"\s{2,}|[^\S ]")
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+", re.IGNORECASE)
_INNER_CAPITAL = re.compile(r"[a-z]\d*[A-Z]")
_ANSWERS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


def composed(label: str) -> str:
    """Unicode can store an accent within its letter or after it. This is always the first way."""
    return unicodedata.normalize("NFC", label)


def plain_forms(labels: Sequence[str]) -> list[str]:
    """Without what typists and programs vary: width, spacing, a final full stop, the time of midnight. Case stays."""
    # As one text, a million labels take a few passes and not a few million calls.
    text = "\0".join(["", *(label.replace("\0", "") for label in labels), ""])
    if not text.isascii():
        text = _APOSTROPHE.sub("'", _DASH.sub("-", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))))
    text = _ODD_SPACE.sub(" ", text).replace("\0 ", "\0")
    for ending in (" ", ".", " ", " 00:00:00"):
        text = text.replace(f"{ending}\0", "\0")
    return text.split("\0")[1:-1]


def is_coded_by_case(form: str) -> bool:
    """Genotypes such as Aa and aa, and single letters, use case to tell things apart."""
    return len(form) == 1 or _GENOTYPE.fullmatch(form) is not None


def are_random_codes(forms: Sequence[str]) -> bool:
    """IDs such as xK3fQ, among which two may differ only in case by chance."""
    sample = forms[:: len(forms) // 500 + 1]
    beginnings = {form[:2] for form in sample}
    return len(beginnings) > 40 and sum(bool(_INNER_CAPITAL.search(form)) for form in sample) > 0.4 * len(sample)


def near_duplicates(labels: Sequence[str], counts: Sequence[int]) -> list[list[str]]:
    """The sets of distinct labels that seem to mean the same. `counts` are their numbers of rows."""
    forms = plain_forms(labels)
    keys = forms if are_random_codes(forms) else [form.casefold() for form in forms]
    if len(distinct := set(keys)) == len(keys):
        return []
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)

    def are_meant(twins: list[int]) -> bool:
        if len({forms[place] for place in twins}) < len(twins) or not is_coded_by_case(forms[twins[0]]):
            return False
        if len(forms[twins[0]]) > 1:
            return True
        # A letter's other case is a slip if it is rare, or if the letters are the likes of M and F.
        rows = [counts[place] for place in twins]
        return 4 * min(rows) >= max(rows) and not any(letters <= distinct for letters in _ANSWERS if len(distinct) < 4)

    return [[labels[place] for place in twins] for twins in places.values() if len(twins) > 1 and not are_meant(twins)]
