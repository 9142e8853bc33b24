"""Click's options and commands, with the rules that all commands share.

A single-valued option may be given once. `--help` lists options in groups. A command can read its
options from `CRAWLER_<OPTION>` variables, and then the command line has priority.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import click
from click.core import ParameterSource

from crawler.pipeline.errors import UsageError

Options: TypeAlias = SimpleNamespace
"""The parsed command line: an attribute for each parameter, and the command's name as `command`.

`given` is the set of the names that were on the command line.
"""
Conflicts: TypeAlias = Mapping[str, Sequence[str]]
"""For a parameter's name, those that cannot be combined with it."""


class Option(click.Option):
    """An option that takes a value if it has a `metavar` or `choices`, and is otherwise a flag.

    A `repeatable` option gives a list. Its variable then has a line for each (or commas, for choices).
    """

    def __init__(
        self,
        *names: str,
        help: str,
        metavar: str | None = None,
        choices: Sequence[str] = (),
        type: Callable[[str], object] = str,
        default: object = None,
        repeatable: bool = False,
        has_variable: bool = True,
    ) -> None:
        self.is_repeatable, self.has_variable, self._default_value = repeatable, has_variable, default
        if not (metavar or choices):
            super().__init__(names, help=help, is_flag=True)
            return
        # Click keeps only the last of several values, unless the option is `multiple`.
        super().__init__(
            names,
            help=help if default is None else f"{help} (default: {default})",
            metavar=metavar or "|".join(choices),
            type=click.Choice(choices) if choices else type,
            multiple=True,
            callback=lambda _context, _option, values: self._reduce_values(values),
        )

    @property
    def long_name(self) -> str:
        return max(self.opts, key=len)

    def _reduce_values(self, values: Sequence[object]) -> object:
        if self.is_repeatable:
            return list(values)
        if len(values) > 1:
            raise click.UsageError(f"{self.long_name} takes one value, but was given {len(values)} times")
        return values[0] if values else self._default_value

    def read_variable(self, default: object) -> object:
        """Return the value of `CRAWLER_<OPTION>`, or `default` if that is unset or empty."""
        variable = "CRAWLER_" + self.long_name.lstrip("-").replace("-", "_").upper()
        if not (text := os.environ.get(variable)):
            return default
        try:
            if self.is_repeatable:
                is_choice = isinstance(self.type, click.Choice)
                items = text.replace(",", " ").split() if is_choice else text.split("\n")
                return [self.type(item) for item in items if item.strip()]
            return self.type(text)
        except click.BadParameter as error:
            problem = "must be 1 or 0" if self.is_flag else f"is invalid: {error.message}"
            raise UsageError(f"{variable} {problem}") from error


class Command(click.Command):
    """A command whose `execute` function returns the exit status.

    `arguments` maps each positional parameter to its description, and `groups` maps headings to options.
    A command that has `find_conflicts` reads each option that is not on the command line from its
    variable, unless it conflicts with a parameter that is.
    """

    def __init__(
        self,
        name: str,
        execute: Callable[[Options], int],
        *,
        usage: str,
        arguments: Mapping[click.Argument, str],
        groups: Mapping[str, Sequence[Option]],
        find_conflicts: Callable[[Options], Conflicts] | None = None,
        **settings: Any,
    ) -> None:
        self._options = [option for group in groups.values() for option in group]
        super().__init__(name, params=[*arguments, *self._options], **settings)
        self._execute, self._usage, self._arguments, self._groups = execute, usage, arguments, groups
        self._find_conflicts = find_conflicts

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [self._usage]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Arguments"):
            formatter.write_dl([(item.human_readable_name, text) for item, text in self._arguments.items()])
        for heading, options in self._groups.items():
            with formatter.section(heading):
                formatter.write_dl([row for option in options if (row := option.get_help_record(ctx))], 26)

    def invoke(self, ctx: click.Context) -> int:
        given = {name for name in ctx.params if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}
        options = Options(command=self.name, given=given, **ctx.params)
        if self._find_conflicts:
            defaults = ctx.params | {item.name: item.default for item in self._arguments}
            for option in self._options:
                if option.name and option.has_variable and option.name not in given:
                    setattr(options, option.name, option.read_variable(defaults[option.name]))
            for name, others in self._find_conflicts(options).items():
                overridden = others if name in given else [name] if given.intersection(others) else []
                vars(options).update(
                    {key: defaults[key] for key in overridden if key in defaults.keys() - given}
                )
        return self._execute(options)


CLUSTER_OPTIONS = {
    "Distributed execution (needs the dask extra)": [
        Option("--workers", type=int, metavar="N", help="run on N local worker processes"),
        Option("--scheduler", metavar="ADDRESS", help="run on a Dask cluster"),
    ]
}
