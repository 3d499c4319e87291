"""What a column's name suggests about its values."""

import re

_WORDS = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[^\WA-Z\d_]+|[A-Z]|\d+|#")
_ID = {"id", "uid", "uuid", "guid", "identifier"}
_NUMBER = {"number", "num", "no", "nr", "key", "#"}
_ENTITY = {
    *("account", "booking", "case", "claim", "client", "code", "customer", "employee", "invoice", "item", "member"),
    *("order", "passenger", "patient", "phone", "policy", "product", "record", "reference", "row", "sample"),
    *("serial", "student", "subject", "ticket", "transaction", "user"),
}
_COUNTER = {"", "index", "idx", "row", "rownames", "serial", "unnamed 0", "index level 0", *_NUMBER}
_CODE = {"code", "zip", "zipcode", "postcode", "fips", "flight", "sku", "type", "category", "region", "store", *_ID}


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)] or [""]


def names_an_identifier(name: str) -> bool:
    """As customer_id, PassengerId and Sample Number do, and paid and number_of_rooms do not."""
    words = _words(name)
    if words[-1] in _ID or words[0] in _ID or (words[-1].endswith("id") and words[-1][:-2] in _ENTITY):
        return True
    return len(words) > 1 and words[-1] in _NUMBER and words[-2] in _ENTITY


def may_name_a_counter(name: str) -> bool:
    """Whether it is a usual name for row numbers, which could also be a measure's."""
    return " ".join(_words(name)) in _COUNTER


def names_a_code(name: str) -> bool:
    words = _words(name)
    return names_an_identifier(name) or words[-1] in _CODE or (words[-1] in _NUMBER and words[0] in _CODE)


def names_a_time(name: str) -> bool:
    return _words(name)[-1] in ("year", "date", "timestamp", "epoch")
