"""The `adjoin` command."""

import contextlib
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from adjoin import __version__
from adjoin.compiler.base.errors import InternalError
from adjoin.compiler.signature.request import BACKENDS, HIGHEST_ORDER, MODES, USUAL_ORDER, Request, UsageError
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.tracebacks import users_calls

TARGETS = "TARGET is file.py:name or package.module:name. A bare file stands for each @differentiate function in it."
BACKEND_HELP = 'With "python", the code is not compiled. With "record", Python runs the function; emit cannot.'


@click.group()
@click.version_option(__version__)
def main() -> None:
    """Derivatives of NumPy and Numba code, as source."""


def _on_a_target(command: Callable[..., None]) -> click.Command:
    for decorate in (
        click.option("--memory", help='A bound on the tape, such as "2GB".'),
        click.option("--backend", type=click.Choice(BACKENDS), help=BACKEND_HELP),
        click.option("--wrt", help="The parameters to differentiate for, separated by commas.  [default: the first]"),
        click.option("--example", help='Arguments, such as "np.ones((8, 8)), 0.1".'),
        click.argument("target"),
    ):
        command = decorate(command)
    return main.command(epilog=TARGETS)(command)


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """The exit status is 2 for wrong usage, and 1 for a refusal or an exception in the user's function."""
    try:
        yield
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    except InternalError as error:
        traceback.print_exception(error.__cause__ or error)
        raise click.ClickException(str(error)) from None
    except (AdjoinError, OSError) as error:
        raise click.ClickException(str(error)) from None
    except Exception as error:
        if not (calls := users_calls(error)):
            raise
        lines = "".join(traceback.format_list(calls))
        raise click.ClickException(f"the example raises {type(error).__name__}: {error}\n{lines}".rstrip()) from None


@_on_a_target
@click.option("--mode", "modes", type=click.Choice(MODES), multiple=True, help="May be repeated.  [default: grad]")
@click.option(
    "--order", type=click.IntRange(0, HIGHEST_ORDER), help=f"The highest for taylor.  [default: {USUAL_ORDER}]"
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: print the module]")
@click.option("--check", is_flag=True, help="Write nothing, and exit with 1 if the output file is out of date.")
def emit(
    target: str,
    example: str | None,
    modes: tuple[str, ...],
    order: int | None,
    output: Path | None,
    check: bool,
    **options: str | None,
) -> None:
    """Write the derivatives of TARGET as a module."""
    from adjoin.compiler import emitting  # slow to import, and not needed for --help
    from adjoin.compiler.driver import saving  # slow to import, and not needed for --help

    if check and output is None:
        raise click.UsageError("--check needs the file to compare with: -o FILE")
    if order is not None and "taylor" not in modes:
        raise click.UsageError("--order needs --mode taylor")
    given = [
        ("--example", example),
        ("--wrt", options["wrt"]),
        *(("--mode", mode) for mode in modes),
        ("--order", order),
        ("--backend", options["backend"]),
        ("--memory", options["memory"]),
        ("-o", output),
    ]
    command = shlex.join(
        ["adjoin", "emit", target, *(str(word) for pair in given if pair[1] is not None for word in pair)]
    )
    with _without_tracebacks():
        highest, data = USUAL_ORDER if order is None else order, saving.data_file(output).name if output else ""
        emitted = emitting.emitted(target, example, options, modes or ("grad",), command, highest, data)
        if output is None:
            click.echo(emitted.text, nl=False)
            if emitted.tables:
                click.echo("Large arrays are written out here. With -o, they go to a data file.", err=True)
        elif not check:
            saving.save(output, emitted)
        elif not saving.is_current(output, emitted):
            raise click.ClickException(f"{output} is out of date. Run: {command}")


@_on_a_target
def check(target: str, example: str | None, **options: str | None) -> None:
    """Compare forward mode, reverse mode and finite differences at the example."""
    from adjoin.compiler.check import report

    _tables(report.check, target, example, options)


@_on_a_target
def explain(target: str, example: str | None, **options: str | None) -> None:
    """Show which lines of TARGET are active, what is stored, and what is interpreted or recorded."""
    from adjoin.compiler.route.router import Router

    _tables(lambda request, arguments: Router(request).explain(arguments), target, example, options)


def _tables(
    table: Callable[[Request, Sequence[Any]], str],
    target: str,
    example: str | None,
    options: dict[str, str | None],
) -> None:
    """A function that fails does not keep the others of its file from being shown."""
    from adjoin.compiler.emitting import targets

    with _without_tracebacks(), contextlib.redirect_stdout(sys.stderr):
        functions, failed = targets(target, example, options), False
    for function, arguments in functions:
        try:
            with _without_tracebacks(), contextlib.redirect_stdout(sys.stderr):
                text = table(function._request("vjp", len(arguments)), arguments)
            click.echo(f"{function._name}\n{text}\n" if functions[1:] else text)
        except click.ClickException as error:
            error.show()
            failed = True
    sys.exit(int(failed))


@main.command("cache")
@click.option("--clear", is_flag=True, help="Remove all that adjoin has put there.")
def show_cache(clear: bool) -> None:
    """Show where compiled derivatives are kept, and how much room they take."""
    from adjoin.compiler.driver import cache

    with _without_tracebacks():
        click.echo(cache.clear() if clear else cache.summary())
