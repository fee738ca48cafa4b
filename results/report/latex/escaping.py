"""Turning any text into LaTeX that prints it.

The result is ASCII and needs no package, so it works whatever a paper's preamble sets.
"""

import re
import unicodedata


def _math(command: str) -> str:
    return rf"\ensuremath{{{command}}}"


def _in_t1(command: str) -> str:
    """Return a command for a letter that LaTeX's default font encoding lacks."""
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}"


def _commands(characters: str, names: str) -> dict[str, str]:
    """Pair each character with the command of the name in its place."""
    return {one: "\\" + name for one, name in zip(characters, names.split(), strict=True)}


_TEXT_COMMANDS = {
    **_commands("\\~^", "textbackslash textasciitilde textasciicircum"),
    **_commands("<>|", "textless textgreater textbar"),
    **_commands("ßæÆœŒøØłŁı", "ss ae AE oe OE o O l L i"),
    **_commands("–—…¡¿", "textendash textemdash dots textexclamdown textquestiondown"),
    **_commands("‘’“”", "textquoteleft textquoteright textquotedblleft textquotedblright"),  # noqa: RUF001
    **_commands("£€§©®™", "pounds texteuro S copyright textregistered texttrademark"),
}
_T1_COMMANDS = _commands("ðÐđĐþÞ«»„", "dh DH dj DJ th TH guillemotleft guillemotright quotedblbase")
_MATH_COMMANDS = {
    **_commands("$±×÷·≈≠≤≥", "$ pm times div cdot approx neq leq geq"),
    **_commands("→←∞●○", "to gets infty bullet circ"),
    **_commands("αβγδεζηθικ", "alpha beta gamma delta epsilon zeta eta theta iota kappa"),
    **_commands("λμνξπρςστυ", "lambda mu nu xi pi rho varsigma sigma tau upsilon"),
    **_commands("φχψω", "phi chi psi omega"),
    **_commands("ΓΔΘΛΞΠΣΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"),
    "−": "-",
    "°": r"^\circ",
    "²": "^2",
    "³": "^3",
}
_REPLACEMENTS = {
    **{one: "\\" + one for one in "#%&_{}"},
    # At the start of a table's row, these would be read as options of the line break before it.
    **{one: f"{{{one}}}" for one in "[]*"},
    # The text font has only curly quotes, and babel gives this character a meaning of its own.
    '"': r"\texttt{\char34}",
    **{one: command + "{}" for one, command in _TEXT_COMMANDS.items()},
    **{one: _in_t1(command) for one, command in _T1_COMMANDS.items()},
    **{one: _math(command) for one, command in _MATH_COMMANDS.items()},
}
_ACCENTS = _commands(
    "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327\u0328",
    "` ' ^ ~ = u . \" r H v d textcommabelow c k",
)
"""The command for each combining character."""
_OGONEK = "\u0328"
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)|(?<=[`!?])(?=`)")


def escape(text: str) -> str:
    """Return LaTeX that prints `text` in one paragraph, as `printable` gives it."""
    latex = "".join(_latex_of(character) or "" for character in printable(text))
    return _LIGATURE.sub("{}", latex).replace("{[}U+", r"\allowbreak{[}U+")


def printable(text: str) -> str:
    """Return `text` with a code point, such as [U+79C1], for each character that pdflatex lacks."""
    return "".join(
        character if _latex_of(character) else f"[U+{ord(character):04X}]"
        for character in unicodedata.normalize("NFC", re.sub(r"\s+", " ", text))
    )


def _latex_of(character: str) -> str | None:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if " " <= character <= "~":
        return character

    base, *marks = list(unicodedata.normalize("NFKD", character))
    if not marks:
        # A variant of a plain character, such as a wide letter or the micro sign.
        return _latex_of(base) if base != character else None
    if not (base.isascii() and base.isalpha() and all(mark in _ACCENTS for mark in marks)):
        return None

    latex = base
    for mark in marks:
        latex = f"{_ACCENTS[mark]}{{{latex}}}"
    return _in_t1(latex) if _OGONEK in marks else latex
