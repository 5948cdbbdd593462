"""Parse a row filter, written like SQL's WHERE. It is data throughout, and never run as code.

filter = term (OR term)*        term = factor (AND factor)*
factor = NOT factor | ( filter ) | column test
test   = operator value | [NOT] IN ( value, ... ) | [NOT] BETWEEN value AND value
       | IS [NOT] NULL
"""

import re
from collections.abc import Callable

from knc_dask.io.sources.predicates import Comparison, Junction, Predicate
from knc_dask.model.errors import UserError

_TOKEN = re.compile(
    r"""'(?:[^']|'')*' | "(?:[^"]|"")*" | `[^`]*` | [<>=!]=|<> | [\w.:+-]+ | \S""", re.VERBOSE
)
_OPERATORS = {"==": "=", "<>": "!=", **{sign: sign for sign in ("=", "!=", "<", "<=", ">", ">=")}}
_MAX_DEPTH = 50


def parse_where(text: str) -> Predicate:
    parser = _Parser(text)
    predicate = parser.filter(0)
    if parser.tokens:
        raise parser.error("AND or OR")
    return predicate


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]

    def filter(self, depth: int) -> Predicate:
        return self.joined("or", lambda: self.joined("and", lambda: self.factor(depth)))

    def joined(self, word: str, parse: Callable[[], Predicate]) -> Predicate:
        terms = [parse()]
        while self.accept(word):
            terms.append(parse())
        return Junction(word == "and", tuple(terms)) if len(terms) > 1 else terms[0]

    def factor(self, depth: int) -> Predicate:
        if depth > _MAX_DEPTH:
            raise self.error(f"at most {_MAX_DEPTH} levels of nesting")
        if self.accept("not"):
            return self.factor(depth + 1).negated()
        if self.accept("("):
            inner = self.filter(depth + 1)
            self.expect(")")
            return inner
        column, _ = self.word("a column")
        if self.tokens and self.tokens[-1] in _OPERATORS:
            return self.comparison(column, _OPERATORS[self.tokens.pop()])
        is_null = self.accept("is")
        negate = self.accept("not")
        test: Predicate
        if is_null:
            self.expect("null")
            test = Comparison(column, "is null")
        elif self.accept("in"):
            self.expect("(")
            test = self.joined(",", lambda: self.comparison(column, "="))
            self.expect(")")
        elif self.accept("between"):
            low = self.comparison(column, ">=")
            self.expect("and")
            test = Junction(True, (low, self.comparison(column, "<=")))
        else:
            raise self.error("=, !=, <, <=, >, >=, IN, BETWEEN or IS NULL")
        return test.negated() if negate else test

    def comparison(self, column: str, operator: str) -> Comparison:
        if self.tokens and self.tokens[-1].lower() == "null":
            raise self.error("a value (to find empty cells, write IS NULL)")
        return Comparison(column, operator, *self.word("a value"))

    def word(self, role: str) -> tuple[str, bool]:
        """The next name or value, and whether it was quoted."""
        token = self.tokens[-1] if self.tokens else ""
        if len(token) > 1 and token[0] in "'\"`":
            return self.tokens.pop()[1:-1].replace(token[0] * 2, token[0]), True
        if not re.search(r"\w", token):
            raise self.error(role)
        return self.tokens.pop(), False

    def accept(self, word: str) -> bool:
        found = bool(self.tokens) and self.tokens[-1].lower() == word
        if found:
            self.tokens.pop()
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.error(word.upper())

    def error(self, expected: str) -> UserError:
        found = repr(self.tokens[-1]) if self.tokens else "its end"
        return UserError(
            f"Cannot read the filter {self.text!r}: expected {expected}, but found {found}. "
            "Write it like: day >= '2024-01-01' AND region IN ('north', 'east')"
        )
