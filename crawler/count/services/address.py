"""`--url` under a preset: the location of the service, and the user's own parameters."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from crawler.count.query.template import TERM, Template
from crawler.pipeline.errors import UsageError


class Address:
    def __init__(self, url: str, example: str) -> None:
        self.variables = Template(url).variables
        if TERM in self.variables:
            raise UsageError(
                f"under --service, --url is only an address, as in {example}: omit ${{term}} or --service"
            )
        base, _, query = url.strip().partition("#")[0].partition("?")
        self.base = base.rstrip("/")
        self.parameters = [pair for pair in query.split("&") if pair]
        """As the user wrote them."""
        self.removed_parameters: list[str] = []

    @property
    def has_path(self) -> bool:
        return self.base.count("/") > 2

    @property
    def parent(self) -> str:
        """`base` without its last path segment."""
        return self.base.rpartition("/")[0] if self.has_path else self.base

    @property
    def parameter_names(self) -> set[str]:
        return {pair.partition("=")[0] for pair in self.parameters}

    def append_path(self, path: str) -> None:
        self.base += path

    def remove_path(self, pattern: str) -> None:
        """Remove the end of `base` that matches the regex `pattern`."""
        self.base = re.sub(f"(?:{pattern})$", "", self.base)

    def remove_parameter(self, name: str) -> list[str]:
        """Return the templates of the user's values for `name`, which is then the preset's to send."""
        pairs = [pair.partition("=") for pair in self.parameters]
        self.parameters = ["".join(pair) for pair in pairs if pair[0] != name]
        self.removed_parameters += ["".join(pair) for pair in pairs if pair[0] == name]
        return [value for key, _, value in pairs if key == name]

    def create_url(self, base: str, defaults: Mapping[str, str | None], pairs: Iterable[str] = ()) -> str:
        """Return a URL template. The user's parameters replace `defaults`, in which None is omitted."""
        user_names = self.parameter_names
        default_pairs = [
            f"{name}={quote(value, safe='${}:,')}"
            for name, value in defaults.items()
            if value is not None and name not in user_names
        ]
        return f"{base}?{'&'.join([*pairs, *default_pairs, *self.parameters])}".rstrip("?")
