"""Which class a test is to detect."""

import re
from collections.abc import Sequence

from quanvex.data.labels import class_key
from quanvex.errors import unknown

# Each pattern is a whole name, since "triple negative", "clear cell" and "non small cell" are cancers.
_HEALTHY = re.compile(
    r"(normal|benign|healthy)( (or )?\w+)?|(healthy |normal )?controls?|neg|negative|clear|absent|no|false|0"
    r"|(no|non|not|without) ?"
    r"(findings?|diseased?|tumou?rs?|cancer(ous)?|malignan(t|cy)|lesions?|abnormality|suspicious)"
)
_POSITIVE = re.compile(r"pos|positive|present|abnormal|yes|true")
_NEGATION = r"(no|non|not|without) ?"


def find_positive(classes: Sequence[str], name: str | None) -> int | None:
    """Return the place of the class that the user named, or else of the one that two classes' names point to."""
    if name is not None:
        return place_of_class(classes, name)
    if len(classes) != 2:
        return None
    first, last = (re.sub(r"[\W_]+", " ", spelling.casefold()).strip() for spelling in classes)
    first_is_positive, last_is_positive = _points_to(first, last), _points_to(last, first)
    return None if first_is_positive == last_is_positive else int(last_is_positive)


def place_of_class(classes: Sequence[str], name: object) -> int:
    """Return the place of a class, however the user spelled it."""
    if str(name) in classes:
        return classes.index(str(name))
    keys = [class_key(spelling) for spelling in classes]
    if class_key(str(name)) not in keys:
        raise unknown("class", str(name), classes)
    return keys.index(class_key(str(name)))


def _points_to(name: str, other: str) -> bool:
    """Say whether the two names suggest that the class called `name` is the one to detect."""
    is_negated = re.fullmatch(_NEGATION + re.escape(name), other) and not _HEALTHY.fullmatch(name)
    by_sign = name.endswith(" positive") and other == name.removesuffix("positive") + "negative"
    return bool(_HEALTHY.fullmatch(other) or _POSITIVE.fullmatch(name) or by_sign or (is_negated and " " not in name))
