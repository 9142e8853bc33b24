"""Select the command, and convert the way it ends into an exit status."""

import atexit
import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from crawler.cli.signals import SignalInterrupt, install_signal_handler, raise_interrupt
from crawler.pipeline.errors import Stopped, describe_error
from crawler.pipeline.text import escape_control_characters
from crawler.version import __version__

COMMANDS = {
    "run": "get a hit count for each input row, in input order",
    "probe": "send one query, and show the request, the response and the count",
    "diff": "compare two result files, term by term",
    "grep": "count matching lines or parts of lines, most frequent first",
}
_RESUMABLE_COMMANDS = ("run", "probe")
"""The commands that exit with 3 after a transient error. For the others, every error is 2."""
_EXIT_BROKEN_PIPE = 141

log = logging.getLogger("crawler")


class _LazyGroup(click.Group):
    """Imports only the module of the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"crawler.cli.{cmd_name}").command
        command.help = command.help or COMMANDS[cmd_name].capitalize() + "."
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, no_args_is_help=False)
@click.version_option(__version__, message="crawler %(version)s")
def _root_command() -> None:
    """Hit counts for millions of search terms, and a map/reduce grep."""


def run_command(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status.

    Click's own `main` is not used, since it exits with 1 after Ctrl-C or a closed pipe.
    """
    logging.basicConfig(format="crawler: %(message)s")
    name = arguments[0] if arguments and arguments[0] in COMMANDS else ""
    try:
        with _root_command.make_context(
            "crawler", list(arguments), help_option_names=["-h", "--help"], max_content_width=110
        ) as context:
            return int(_root_command.invoke(context))
    except click.exceptions.Exit as request:
        return request.exit_code
    except click.ClickException as error:
        help_command = f"crawler {name} --help" if name else "crawler --help"
        message, status = f"{error.format_message().rstrip('.')} (see `{help_command}`)", 2
    except BrokenPipeError:
        return _EXIT_BROKEN_PIPE
    except SignalInterrupt as interrupt:
        return interrupt.exit_status
    except Exception as error:
        if sys.flags.dev_mode:
            log.exception("the traceback, which may hold secrets:")
        is_transient = isinstance(error, Stopped | MemoryError) and name in _RESUMABLE_COMMANDS
        message, status = describe_error(error), 3 if is_transient else 2
    log.error("%s", escape_control_characters(message))
    return status


def entry() -> NoReturn:
    install_signal_handler(raise_interrupt)
    # Imports and jobs hold many small objects and create few cycles, so frequent collections find nothing.
    gc.set_threshold(20_000, 20, 100)
    status = 2

    # Registered first, so it runs after the other exit handlers. It skips the interpreter's teardown,
    # which takes up to 0.3 s after a large job.
    @atexit.register
    def exit_immediately() -> NoReturn:
        with contextlib.suppress(OSError, AttributeError):
            sys.stdout.flush()
        os._exit(status)

    status = run_command(sys.argv[1:])
    if status >= 2:
        exit_immediately()  # a normal exit would wait for a thread that is blocked on a pipe or on DNS
    sys.exit(status)
