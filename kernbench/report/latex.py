"""Text as LaTeX that plain pdfLaTeX sets with the same meaning."""

import itertools
import re
import unicodedata

_TEXT = {c: "\\" + c for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
_TEXT |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_TEXT |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
_TEXT |= {"–": "--{}", "—": "---{}", "…": r"\dots{}", "‘": "`{}", "’": "'{}", "“": "``{}", "”": "''{}"}
_TEXT |= {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "§": r"\S{}", "\0": "{}"}

_NAMES = """α alpha β beta γ gamma δ delta ε epsilon ζ zeta η eta θ theta ι iota κ kappa λ lambda μ mu ν nu ξ xi π pi
ρ rho ς varsigma σ sigma τ tau υ upsilon φ phi χ chi ψ psi ω omega Γ Gamma Δ Delta Θ Theta Λ Lambda Ξ Xi Π Pi Σ Sigma
Υ Upsilon Φ Phi Ψ Psi Ω Omega ℓ ell ± pm ∓ mp × times ÷ div · cdot ⋅ cdot ≤ leq ≥ geq ≠ neq ≈ approx ∼ sim ∝ propto
∞ infty √ surd ∑ sum ∂ partial ∇ nabla ∈ in ⊥ perp → rightarrow ← leftarrow ↑ uparrow ↓ downarrow † dagger ‡ ddagger
‖ Vert • bullet ▲ bigtriangleup ▼ bigtriangledown"""
_MATH = {symbol: f"\\{name}" for symbol, name in re.findall(r"(\S) (\w+)", _NAMES)}
_MATH |= {"°": r"^\circ", "′": "'", "−": "-"}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_LONGEST = 45  # letters on one line of a cell
_SCRIPTS = {"<super>": "^", "<sub>": "_"}
_RESPELLED = ("<compat>", "<wide>", "<fraction>")  # forms that mean what their parts do, as ﬁ and µ


def escape(text: str) -> str:
    """`text` is printable. A run of raised or lowered characters is one script: 10⁻³ is 10$^{-3}$."""
    text = re.sub(r"-(?=-)", "-\0", unicodedata.normalize("NFC", text))
    pieces = []
    for script, run in itertools.groupby(text, lambda character: _SCRIPTS.get(_form(character))):
        if script:
            pieces.append(f"${script}{{{''.join(map(_in_math, unicodedata.normalize('NFKC', ''.join(run))))}}}$")
        else:
            pieces += map(_in_text, run)
    return "".join(pieces)


def cell(text: str) -> str:
    """A long one is set in several lines, so that it does not widen the table."""
    escaped = escape(text)
    if len(text) + 7 * escaped.count("(U+") <= _LONGEST:
        return escaped
    return rf"\parbox[t]{{22em}}{{\raggedright {_breakable(escaped)}\strut}}"


def paragraph(text: str, size: str = "") -> str:
    return rf"{{\raggedright\samepage{size}\noindent {_breakable(escape(text))}\par}}"


def _breakable(escaped: str) -> str:
    return escaped.replace(")(U+", r")\allowbreak(U+")


def mark(sign: str) -> str:
    """Raised, and taking no room, so that the digits of marked and plain cells line up."""
    return rf"\rlap{{$^{{{_in_math(sign).strip()}}}$}}" if sign else ""


def _form(character: str) -> str:
    return unicodedata.decomposition(character).partition(" ")[0]


def _in_math(character: str) -> str:
    if character.isascii():
        return character
    if character in _MATH:
        return _MATH[character] + (" " if _MATH[character][-1].isalpha() else "")
    return rf"\mbox{{{_in_text(character)}}}"


def _in_text(character: str) -> str:
    """What pdfLaTeX cannot set appears as its code point, never as a look-alike."""
    if character in _TEXT or character.isascii():
        return _TEXT.get(character, character)
    if character in _MATH:
        return f"${_MATH[character]}$"
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    if _form(character) in _RESPELLED:
        parts = unicodedata.normalize("NFKC", character)
        if fraction := re.fullmatch(r"(\d+)⁄(\d+)", parts):
            return rf"$\frac{{{fraction[1]}}}{{{fraction[2]}}}$"
        return escape(parts)
    return code_point(character)


def code_point(character: str) -> str:
    return f"(U+{ord(character):04X})"
