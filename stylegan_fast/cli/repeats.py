"""Refusing an option that is given twice, of which the parser would silently keep the last."""

from typing import Any

from typer.core import TyperCommand, TyperOption

from stylegan_fast.errors import InputError


class NoRepeats(TyperCommand):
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
                names = "/".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{names} takes one value, but was given {values[0]!r} and {values[1]!r}; keep one")
        return super().parse_args(ctx, args)
