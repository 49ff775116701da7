"""Argument parsing, and the conversion of errors to one line and an exit status."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from sknl import __version__
from sknl._cli.messages import print_message
from sknl._core.alarm import AlarmPolicy
from sknl._core.unsupported import FailedSensorWarning


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with one line, without the usage text."""
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    options = _parse_arguments(arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        try:
            return import_module(f"sknl._cli.{options.command}").run_command(options)
        except BrokenPipeError:
            # The reader has exited. Python would fail to flush stdout again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except KeyboardInterrupt:
            return 130
        except ModuleNotFoundError as error:
            requirement = "sknl[plot]" if error.name == "matplotlib" else "sknl"
            print_message(
                "error", f"{error}. Install {requirement} with its dependencies."
            )
        except OSError as error:
            print_message(
                "error",
                f"{error.filename}: {error.strerror}" if error.filename else error,
            )
        except ValueError as error:
            print_message("error", error)
    return 1


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    options, extras = parser.parse_known_args(arguments)
    if extras and options.command == "monitor" and not extras[0].startswith("-"):
        parser.error(
            "monitor reads standard input and takes no log file. Run: "
            f"sknl monitor {options.model} < {extras[0]}"
        )
    if extras:
        parser.error(f"unrecognized arguments: {' '.join(extras)}")
    return options


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_message("warning", message)
    if isinstance(message, FailedSensorWarning):
        # The report predicts the same windows again, with other counts in the message.
        warnings.simplefilter("ignore", FailedSensorWarning)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all three commands."""
    parser = _Parser(
        prog="sknl", description="Train on sensor logs, and run the exported model."
    )
    parser.add_argument("--version", action="version", version=f"sknl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "train a classifier, regressor or detector, evaluate it and export it"
    fit = commands.add_parser("fit", help=summary, description=summary)
    fit.add_argument("files", nargs="+", type=Path, help="CSV or Parquet logs")
    fit.add_argument(
        "--output", type=Path, required=True, help="the ONNX file to write"
    )
    fit.add_argument("--report", type=Path, help="an HTML report to write")
    _add_fit_arguments(fit)

    summary = "write one CSV row per window of a log"
    predict = commands.add_parser("predict", help=summary, description=summary)
    predict.add_argument("model", type=Path, help="an exported ONNX file")
    predict.add_argument("files", nargs="+", type=Path, help="CSV or Parquet logs")
    predict.add_argument("--output", type=Path, help="the CSV file (default: stdout)")

    summary = "read CSV rows from stdin, and write one JSON line per window"
    monitor = commands.add_parser("monitor", help=summary, description=summary)
    monitor.add_argument("model", type=Path, help="an exported ONNX file")

    for command in (fit, predict, monitor):
        _add_input_arguments(command, is_fit=command is fit)
    return parser


def _add_input_arguments(parser: argparse.ArgumentParser, is_fit: bool) -> None:
    description = None if is_fit else "The defaults are the values used for fitting."
    add = parser.add_argument_group("input", description).add_argument
    add("--time", metavar="COLUMN", help="the column of timestamps")
    add("--run", metavar="COLUMN", help="the column of runs (else each file is a run)")
    add("--sensors", nargs="+", metavar="COLUMN", help="the sensor columns or tags")
    add(
        "--missing",
        choices=["error", "hold", "drop", "impute"],
        help="the policy for missing readings",
    )
    add("--time-format", help="the strptime format, such as '%%d/%%m/%%Y %%H:%%M'")
    add("--separator", type=_parse_separator, help="the field separator, or 'tab'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--encoding", help="the text encoding, if it is not UTF-8")
    add("--skip-rows", type=int, metavar="N", help="the lines above the header")


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    task = parser.add_argument_group(
        "task", "Without --label and --target, a detector learns healthy operation."
    )
    add = task.add_mutually_exclusive_group().add_argument
    add("--label", nargs="+", metavar="COLUMN", help="class labels, for a classifier")
    add("--target", nargs="+", metavar="COLUMN", help="quantities, for a regressor")
    add = task.add_argument
    add("--normal", metavar="LABEL", help="the normal class (default: normal, ok or 0)")
    add(
        "--blank-label",
        metavar="LABEL",
        help="the class of blank labels and of files without the column; '' drops them",
    )
    add(
        "--false-alarm-rate",
        type=float,
        default=0.01,
        metavar="RATE",
        help="for a detector (default: 0.01)",
    )
    add(
        "--on-delay",
        type=_parse_size,
        metavar="SIZE",
        help="abnormal windows, or a duration, that start an alarm "
        f"(default: {AlarmPolicy.on_delay})",
    )
    add(
        "--off-delay",
        type=_parse_size,
        metavar="SIZE",
        help="normal windows, or a duration, that end an alarm "
        f"(default: {AlarmPolicy.off_delay})",
    )
    add(
        "--cut-runs",
        action="store_true",
        help="evaluate on blocks of a class's only run, which is optimistic",
    )
    add("--seed", type=int, default=0, help="the random seed (default: 0)")
    add("--device", default="cpu", help="the torch device (default: cpu)")
    add = parser.add_argument_group("windows").add_argument
    add(
        "--ignore", nargs="+", default=[], metavar="COLUMN", help="columns to leave out"
    )
    add(
        "--length",
        type=_parse_size,
        default=32,
        metavar="SIZE",
        help="samples, or a duration such as 30s (default: 32)",
    )
    add(
        "--step",
        type=int,
        default=1,
        metavar="N",
        help="train on every N-th window (default: 1)",
    )
    add(
        "--period", type=_parse_size, metavar="DURATION", help="resample to this period"
    )
    add(
        "--max-gap",
        type=_parse_size,
        metavar="DURATION",
        help="the longest time step in a window",
    )
    add(
        "--max-hold",
        type=_parse_size,
        metavar="SIZE",
        help="the longest repetition of a reading",
    )
    add("--tag", metavar="COLUMN", help="for a long table, the column of sensor names")
    add("--value", metavar="COLUMN", help="for a long table, the column of readings")


def _parse_size(text: str) -> int | float | str:
    """Return a number, or a duration such as "30s" unchanged."""
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def _parse_separator(text: str) -> str:
    separator = "\t" if text in ("tab", r"\t") else text
    if len(separator) != 1:
        raise argparse.ArgumentTypeError(f"expected one character; got {text!r}")
    return separator
