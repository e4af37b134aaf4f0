"""Numbers, colours and text for Graphviz's HTML-like labels. All text goes through `span`, so it stays text."""

from __future__ import annotations

import html
import math
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

FONT = "Helvetica,Arial,Liberation Sans,sans-serif"  # all of one width, so an SVG fits wherever it is opened
INK, MUTED, LINE, PALE, WHITE = "#1f2937", "#667085", "#8b95a5", "#f1f3f6", "#ffffff"
POSITIVE, NEGATIVE = "#f08c2e", "#4a9be0"  # orange and blue stay apart in every common kind of colour blindness
COMPLEX = "#a98be8"  # a complex number has no sign
SLOPE, ALARM, ALARM_PALE = "#5b3fa8", "#b4123c", "#fde3ea"
OUTLINE, INPUT, INPUT_PALE, PARAMETER, PARAMETER_PALE = "#475467", "#2f7d4f", "#e7f5ec", "#6d4fc2", "#f1ecfb"
LONGEST_LABEL, MOST_LINES = 60, 4


def shortened(text: str) -> str:
    """Text that fits on a card, with the characters that have no glyph, or that XML forbids, spelled out."""
    lines = text[:LONGEST_LABEL].split("\n")[:MOST_LINES]
    kept = "\n".join(lines)
    return "\n".join("".join(map(_visible, line)) for line in lines) + ("…" if kept != text else "")


def _visible(character: str) -> str:
    is_unprintable = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in "\ufffe\uffff"
    return ascii(character)[1:-1] if is_unprintable else character


def span(text: str, colour: str = INK, size: float = 13, *, bold: bool = False) -> str:
    lines = [html.escape(line or " ").replace("\\", "\\\\") for line in text.split("\n")]  # Graphviz expands \N
    inner = "<BR/>".join(lines)
    return f'<FONT COLOR="{colour}" POINT-SIZE="{size}">{f"<B>{inner}</B>" if bold else inner}</FONT>'


def cell(content: str, **attributes: Any) -> str:
    return f"<TD{_attributes(attributes)}>{content}</TD>"


def table(rows: Iterable[Iterable[str]], **attributes: Any) -> str:
    body = "".join(f"<TR>{''.join(row)}</TR>" for row in rows)
    return f"<TABLE{_attributes({'border': 0, 'cellspacing': 0, 'cellpadding': 1, **attributes})}>{body}</TABLE>"


def _attributes(attributes: dict[str, Any]) -> str:
    return "".join(f' {name.upper()}="{value}"' for name, value in attributes.items())


def number(x: Any, digits: int = 4) -> str:
    """A number as it would be typeset: −0.25, 1.2e−5, ∞, 3−4j."""
    if np.iscomplexobj(x):
        real, imaginary = number(x.real, min(digits, 3)), number(x.imag, min(digits, 3))
        return f"{real}{'' if imaginary[0] == '−' else '+'}{imaginary}j"
    if isinstance(x, np.bool_ | np.integer):
        return str(x).replace("-", "−")
    x = float(x)
    if not math.isfinite(x):
        return "NaN" if x != x else "∞" if x > 0 else "−∞"
    if 0 < abs(x) < 1e-3 or abs(x) >= 1e5:
        mantissa, exponent = f"{x:.{min(digits, 3) - 1}e}".split("e")
        text = f"{float(mantissa):g}e{int(exponent)}"
    else:
        text = f"{x:.0f}" if abs(x) >= 10 ** (digits - 1) else f"{x + 0.0:.{digits}g}"
    return text.replace("-", "−")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def largest(arrays: Iterable[Any]) -> float:
    """The largest finite magnitude, which sets the scale of a picture's colours."""
    return max((float(np.abs(a).max(where=np.isfinite(a), initial=0)) for a in map(np.asarray, arrays)), default=0.0)


def shade(x: Any, scale: float) -> str:
    """The hue gives the sign, and the depth the size. The square root keeps small numbers visible."""
    if not np.isfinite(x):
        return ALARM_PALE
    if not x or not scale:
        return PALE
    hue = COMPLEX if np.iscomplexobj(x) else POSITIVE if x > 0 else NEGATIVE
    return tint(hue, 0.12 + 0.78 * math.sqrt(min(float(abs(x)) / scale, 1)))


def tint(colour: str, strength: float) -> str:
    return "#" + bytes(round(255 - strength * (255 - channel)) for channel in bytes.fromhex(colour[1:])).hex()


def swatch(text: str, colour: str, **attributes: Any) -> str:
    """An entry of a legend."""
    return cell(span(text, size=11), bgcolor=colour, cellpadding=3, **attributes)


def caption(legend: list[str], notes: list[str]) -> str:
    """The label under a picture: a row of legend cells, then a line for each note."""
    rows = [[cell(span("", size=6))]]
    rows += [[cell(table([[cell(""), cell(table([legend], cellspacing=4)), cell("")]]))]] if legend else []
    return f"<{table(rows + [[cell(span(note, MUTED, 12))] for note in notes])}>"
