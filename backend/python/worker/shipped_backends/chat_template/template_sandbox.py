"""Renders an untrusted Jinja template with the settings that transformers uses for chat.

Jinja's sandbox keeps a template from files and from Python's internals. It does not bound time or
memory, so the operating system does. Only the main thread may use this module.
"""

import json
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
import jinja2.utils

MIB = 1 << 20
MAX_SOURCE = MIB
CPU_SECONDS = 2
# Memory and the prompt may also grow with the conversation, by the second number for each byte.
MEMORY, MEMORY_PER_BYTE = 256 * MIB, 32
PROMPT, PROMPT_PER_BYTE = MIB, 4


class TemplateError(Exception):
    """A template could not be used. The message is for the caller."""


class _OutOfTime(BaseException):
    """Is no Exception, because Jinja swallows those while it folds constants."""


def _interrupt(*_: object) -> NoReturn:
    raise _OutOfTime


@contextmanager
def _limits(memory: int) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_AS)
    if (status := Path("/proc/self/statm")).exists():  # Only Linux enforces the limit.
        limit = int(status.read_text().split()[0]) * resource.getpagesize() + memory
        if before[0] == resource.RLIM_INFINITY or limit < before[0]:
            resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    signal.signal(signal.SIGVTALRM, _interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    # A single long call in C never runs the handler above. SIGPROF then ends the worker, and the
    # server starts another.
    signal.setitimer(signal.ITIMER_PROF, 3 * CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@contextmanager
def _guarded(memory: int) -> Iterator[None]:
    try:
        with _limits(memory):
            yield
    except TemplateError:
        raise
    except _OutOfTime:
        raise TemplateError(f"the chat template ran past its limit of {CPU_SECONDS} s") from None
    except MemoryError:
        raise TemplateError(
            f"the chat template ran past its {memory // MIB} MiB of memory"
        ) from None
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"line {error.lineno} of the chat template is wrong: {error}") from None
    except Exception as error:
        raise TemplateError(f"the chat template failed: {type(error).__name__}: {error}") from None


class _GenerationTag(jinja2.ext.Extension):
    """Accepts {% generation %}, with which templates mark the assistant's words for training."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


class _Namespace(jinja2.utils.Namespace):
    """Takes no private names, through which a template could pose as one of Python's own types."""

    def __init__(self, /, *args: Any, **named: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace cannot have the attribute {name}")
        super().__setitem__(name, value)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(f"the chat template refuses these messages: {message}")


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Replaces Jinja's filter, which escapes for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Template:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_SOURCE:
            raise TemplateError(f"the chat template has more than {MAX_SOURCE} characters")
        # Without a loader, include, import and extends find nothing.
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        )
        environment.filters["tojson"] = _to_json
        environment.globals["namespace"] = _Namespace
        environment.globals["raise_exception"] = _raise_exception
        environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
        with _guarded(MEMORY):
            self._compiled = environment.from_string(source)

    def render(self, variables: dict[str, Any], size: int) -> bytes:
        """Returns the prompt in UTF-8. The size is that of the variables, in bytes."""
        limit, prompt = PROMPT + PROMPT_PER_BYTE * size, bytearray()
        with _guarded(MEMORY + MEMORY_PER_BYTE * size):
            for part in self._compiled.generate(variables):
                prompt += part.encode()
                if len(prompt) > limit:
                    raise TemplateError(f"the chat template wrote more than {limit} bytes")
        return bytes(prompt)
