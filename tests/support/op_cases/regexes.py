from support.op_cases import call, generates
from support.text_cases import BROKEN, strings, texts

_PATTERNS = [
    r"(a*)",
    r"(a)|(b+)",
    r"\pL*",
    r"([[:space:]])|$",
    "",
    r"^(.)",
    r"(?i)z?\b",
    r".*",
    "(a",
]


@generates("RegexFullMatch", "StaticRegexFullMatch", "RegexReplace", "StaticRegexReplace")
def regex(op, draw):
    values, expressions = (
        texts(draw, draw.shape(1), BROKEN, 4),
        {"pattern": draw.in_turn(_PATTERNS)},
    )
    attrs = {}
    if op.endswith("Replace"):
        expressions["rewrite"] = draw.choice(["", "-", r"<\0>", r"\1\\\1", r"\2é"])
        attrs["replace_global"] = draw.chance(0.7)
    if op.startswith("Static"):
        return call(op, values, **expressions, **attrs)
    return call(op, values, *(strings(x.encode()) for x in expressions.values()), **attrs)
