"""Import every service module, so that each registers its preset, published limit and response formats."""

import functools
import importlib
import pkgutil

_PACKAGE_NAMES = ("crawler.count.services.engines", "crawler.count.services.public")


@functools.cache
def load_service_modules() -> None:
    for package in map(importlib.import_module, _PACKAGE_NAMES):
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
