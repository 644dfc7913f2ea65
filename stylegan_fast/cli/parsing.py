"""Refusing what the parser would silently misread: an option given twice, or an empty path."""

from typing import Any

from typer.core import TyperCommand, TyperOption

from stylegan_fast.errors import InputError

# An unset shell variable gives an empty path, which pathlib takes for the working folder.
_PATHS = ("outdir", "data", "real", "generated", "statistics", "save_statistics", "latents")


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [option for option in self.params if isinstance(option, TyperOption) and not option.multiple]
        try:
            for option in single:  # a trial, in which the parser keeps every value
                option.multiple = True
            given: Any = self.make_parser(ctx).parse_args(list(args))[0]
        finally:
            for option in single:
                option.multiple = False
        for option in single:
            if len(values := list(dict.fromkeys(given.get(option.name) or ()))) > 1:
                from stylegan_fast.urls import without_secrets

                names = "/".join([*option.opts, *option.secondary_opts])
                first, second = (without_secrets(value) if isinstance(value, str) else value for value in values[:2])
                raise InputError(f"{names} takes one value, but was given {first!r} and {second!r}; keep one")
        for parameter in self.params:
            if parameter.name in _PATHS and "" in (given.get(parameter.name) or ()):
                raise InputError(f"{parameter.opts[0]} is empty; give a path (. is the working folder)")
        return super().parse_args(ctx, args)
