"""Renders a model's Jinja chat template in a sandbox, to the text that transformers renders."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from types import BuiltinMethodType
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace, missing

from tunetab.errors import TunetabError

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_COUNTERS = frozenset({"first", "last", "index", "index0", "length"})
# Jinja passes these to every call, for functions that take the context.
_CONTEXT_KEYS = frozenset({"_loop_vars", "_block_vars"})
_TEXT_METHODS = frozenset({"startswith", "endswith", "split", "strip", "lstrip", "rstrip"})


class _GenerationTag(Extension):
    """{% generation %} marks answers for transformers' masks. Ours need no marks."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it on the class)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Namespace(Namespace):
    """Keeps its values out of its attributes, where Jinja's own lets a template plant hooks."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._values: dict[str, Any] = dict(*args, **kwargs)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = value


class _Compiler(CodeGenerator):
    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:  # noqa: N802
        """Writes out the look-up of a key, as in message.role, so that it costs no call."""
        if not isinstance(node.node, nodes.Name) or node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
            return
        key = repr(node.attr)
        for code in ("(", f"[{key}] if type(", f") is dict and {key} in "):
            self.write(code)
            self.visit(node.node, frame)
        self.write(" else ")
        super().visit_Getattr(node, frame)
        self.write(")")


class _Sandbox(ImmutableSandboxedEnvironment):
    """Answers the commonest harmless look-ups directly: the checks are most of a render's time."""

    code_generator_class = _Compiler

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if kind is _Namespace and attribute in obj._values:
            return obj._values[attribute]
        if (kind is LoopContext and attribute in _LOOP_COUNTERS) or (
            kind is str and attribute in _TEXT_METHODS
        ):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(function)
        if kind is Macro:
            absent = len(function.arguments) - len(args)
            if (
                absent >= 0
                and kwargs.keys() <= _CONTEXT_KEYS
                and not (function.caller or function.catch_kwargs or function.catch_varargs)
                and not context.eval_ctx.autoescape
            ):
                return function._func(*args, *[missing] * absent)
            args = (context.eval_ctx, *args)
        elif function is not _Namespace and not (
            kind is BuiltinMethodType
            and type(function.__self__) is str
            and function.__name__ in _TEXT_METHODS
        ):
            return super().call(context, function, *args, **kwargs)
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return function(*args, **kwargs)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class ChatTemplate:
    def __init__(self, source: str, *, named_tokens: Mapping[str, str]) -> None:
        """`named_tokens` holds bos_token, eos_token and the like."""
        sandbox = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.tests["string"] = str.__instancecheck__
        # One moment for every render, so that a prompt and its answer never differ in date.
        now = datetime.now().astimezone()
        self._variables: dict[str, Any] = {
            **sandbox.globals,
            **named_tokens,
            "namespace": _Namespace,
            "raise_exception": _raise_exception,
            "strftime_now": now.strftime,
            "tools": None,
            "documents": None,
        }
        try:
            self._template = sandbox.from_string(source)
        except TemplateSyntaxError as error:
            raise TunetabError(
                f"The chat template has an error on line {error.lineno}: {error.message}"
            ) from error
        except (RecursionError, SyntaxError) as error:  # Python's limits on the compiled template
            raise TunetabError("The chat template is nested too deeply.") from error
        self._template.globals = {}  # they are among the variables, and cost time on each render

    def render(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        # A shared context skips Template.render's copying of the globals.
        context = self._template.new_context(
            {**self._variables, "messages": messages, **variables}, shared=True
        )
        try:
            return "".join(self._template.root_render_func(context))
        except Exception as error:  # a template is the model's own code, and may fail in any way
            raise TunetabError(f"The chat template rejects the conversation: {error}") from error
        finally:
            # A macro and its context hold each other. Left to the garbage collector, they would
            # set off passes over every example read so far, which take longer than the rendering.
            context.vars.clear()
