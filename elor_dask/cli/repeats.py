"""What it means to give an option twice, for every command. click would keep the last value."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

_CURES = {
    "--group": "Keep one. For clusters within strata, name the strata with --strata. For clusters "
    "that cross, name the second column with --group2.",
    "--nominal": "Join its terms with +, as in 'a + b'.",
    "--scale": "Join its terms with +, as in 'a + b'.",
}


def refuse_repeats(command: click.Command, words: list[str]) -> None:
    """Refuse two different values for an option that takes one."""
    if isinstance(command, click.Group):
        if words and words[0] in command.commands:
            refuse_repeats(command.commands[words[0]], words[1:])
        return
    options = [option for option in command.params if isinstance(option, click.Option)]
    # A twin of the command, in which every option keeps all its values, parses the words.
    twins: list[click.Parameter] = []
    for index, option in enumerate(options):
        kind: dict[str, Any] = {"multiple": True, "type": option.type}
        twins.append(
            click.Option(
                [*option.opts, f"on{index}"], **({"count": True} if option.is_flag else kind)
            )
        )
        if option.secondary_opts:
            twins.append(click.Option([*option.secondary_opts, f"off{index}"], count=True))
    twin = click.Command(None, params=twins)
    given = twin.make_context(None, list(words), resilient_parsing=True).params
    for index, option in enumerate(options):
        name, values = option.opts[0], given[f"on{index}"]
        if values and given.get(f"off{index}"):
            raise click.UsageError(f"Choose one of {name} and {option.secondary_opts[0]}.")
        if isinstance(values, tuple) and not option.multiple and len(set(values)) > 1:
            shown = " and ".join(map(repr, dict.fromkeys(values)))
            cure = _CURES.get(name, "Keep one.")
            raise click.UsageError(f"{name} takes one value, and was given {shown}. {cure}")


def ignore_duplicates(command: click.Command) -> None:
    """The values of a list option add up, but one that is given twice counts once."""
    for inner in getattr(command, "commands", {}).values():
        ignore_duplicates(inner)
    for option in command.params:
        if option.multiple:
            option.callback = partial(_once_each, option.callback)


def _once_each(
    callback: Callable[..., Any] | None, context: click.Context, option: click.Parameter, given: Any
) -> Any:
    distinct = tuple(dict.fromkeys(given))
    return callback(context, option, distinct) if callback else distinct
