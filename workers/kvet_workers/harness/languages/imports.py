"""Puts each adapter on when its language is imported.

wrapt would tell of imports too, but a job's Python and a repro script have only torch and Triton.
"""

import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from kvet_workers.harness import places
from kvet_workers.harness.hooks.patching import MissingTarget, added, default_variables
from kvet_workers.harness.languages import cupy, cute, gluon, helion, nvrtc, tilelang
from kvet_workers.harness.languages.adapter import Language, Usage

LANGUAGES = (
    cupy.LANGUAGE,
    cute.LANGUAGE,
    gluon.LANGUAGE,
    helion.LANGUAGE,
    *nvrtc.LANGUAGES,
    tilelang.LANGUAGE,
)


@contextmanager
def adapting(device: str, languages: Sequence[Language] = LANGUAGES) -> Iterator[None]:
    with ExitStack() as stack:
        finder = _Finder(Usage(device), languages, stack)
        sys.meta_path.insert(0, finder)
        stack.callback(sys.meta_path.remove, finder)
        for language in languages:
            if module := sys.modules.get(language.module):
                finder.prepare(language)
                finder.adapt(language, module)
        yield


class _Finder:
    def __init__(self, usage: Usage, languages: Sequence[Language], stack: ExitStack) -> None:
        self.kvet_usage, self._stack = usage, stack
        self._waiting = {language.module: language for language in languages}

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if not (language := self._waiting.pop(name, None)):
            return None
        try:  # the other finders answer, as this one has forgotten the name for now
            found = importlib.util.find_spec(name)
            if not (found and found.origin) or places.is_sent(Path(found.origin)):
                return found
            self.prepare(language)
            spec = importlib.util.find_spec(name)  # they treat a library otherwise
        finally:
            self._waiting[name] = language
        self._follow(spec and spec.loader, language)
        return spec

    def prepare(self, language: Language) -> None:
        if language in self.kvet_usage.languages:
            return
        self.kvet_usage.languages.append(language)
        for spec in filter(None, map(importlib.util.find_spec, language.packages)):
            for folder in spec.submodule_search_locations or []:
                places.add_library(Path(folder))
        environment = language.environment | _cache_of(language)
        environment |= language.without_a_gpu if self.kvet_usage.device == "cpu" else {}
        self._stack.enter_context(default_variables(environment))

    def adapt(self, language: Language, module: ModuleType) -> None:
        """These languages move fast, and most checks hold without an adapter."""
        try:
            self._stack.enter_context(language.patches(module, self.kvet_usage))
        except (MissingTarget, AttributeError, ImportError) as error:
            note = f"not adapted: this release of {language.name}, so lines may be missing: {error}"
            self.kvet_usage.notes[note] = None

    def _follow(self, loader: Any, language: Language) -> None:
        execute = loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            self.adapt(language, module)

        self._stack.enter_context(added(loader, exec_module=execute_and_adapt))


def _cache_of(language: Language) -> dict[str, str]:
    """Beside the job's other caches, and like them apart for each Python."""
    if not (language.cache_variable and "JOB_CACHE_IS_KEPT" in os.environ):
        return {}
    others = Path(os.environ["TORCH_EXTENSIONS_DIR"])
    own = others.with_name(others.name.replace("extensions", language.module))
    return {language.cache_variable: str(own)}
