"""One-line messages in the terms of the command line."""

import re
import sys

_PARAMETERS = (
    "blank_label|cut_runs|label|max_gap|max_hold|missing|period|run|sensors|tag|time|"
    "time_format|value"
)
# Advice for Python users, and its equivalent here. The patterns apply in order.
_REPLACEMENTS = {
    r"Convert it first with pandas\.to_datetime, or pass its": "Pass its",
    r"Read the column as text and pass": "Pass",
    r", or parse it with dayfirst=True| \(a plain array needs `groups`\)": "",
    r", as with tz_localize\(zone, ambiguous='infer'\)": " or add their UTC offsets",
    r"Read the file with its decimal and thousands separators": (
        "Pass the file's --decimal mark, and remove units and thousands separators"
    ),
    r" For a continuous target, pass stratify=False\.": "",
    r" Runs must be \(time, sensors\)\.": "",
    r" detect_failed_sensors\(X\) returns the mask\.": (
        " sknl predict lists them in its failed_sensors column."
    ),
    r"rows(?=, and were ignored there| have too few working sensors)": "windows",
    r"cut_runs=True": "--cut-runs",
    r"blank_label=None": "--blank-label ''",
    r"make_windows\(\.\.\., (period=[^)]*)\)": r"\1 at fit time",
}
_PARAMETER = re.compile(
    rf"`({_PARAMETERS})`|(?<![\w'])(max_gap|max_hold|time_format)\b(?![='])|"
    rf"(?<![\w'])({_PARAMETERS})="
)


def print_message(level: str, message: object) -> None:
    """Write `message` to stderr as one line, with options instead of parameters."""
    text = " ".join(str(message).splitlines())
    for pattern, replacement in _REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    print(f"sknl: {level}: {_PARAMETER.sub(_to_option, text)}", file=sys.stderr)


def _to_option(match: re.Match[str]) -> str:
    name = match[1] or match[2] or match[3]
    return f"--{name.replace('_', '-')}{'=' if match[3] else ''}"
