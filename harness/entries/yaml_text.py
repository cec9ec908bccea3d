"""Loading and dumping with ruamel.yaml. It is slow to import, so `documents` imports this on first use."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.cyaml import CSafeLoader
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from harness.base.conversation import Json
from harness.entries.documents import MAX_DEPTH, MAX_VALUES, Document, NotYaml, Unreadable, Where

_TAG = "tag:yaml.org,2002:"
# Any other scalar is text, so that `007`, `.inf` and a date stay as they were typed.
_NOT_TEXT = re.compile(r"|~|(?i:null|true|false)|[-+]?(0|[1-9]\d{0,17}|\d{0,18}\.\d*)([eE][-+]?\d\d?)?")
_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[^\W\d_](?:[^:#]|:(?=\S))*(?<! )")
_NO_BREAK = re.compile(r"^[ \t]*(?:-|[\w-]+:)?\xa0", re.MULTILINE)


def load(text: str, first_line: int) -> Document:
    try:
        return _Loader(text, first_line).read()
    except MaxDepthExceededError as error:
        raise _too_deep(error.problem_mark.line + first_line) from error
    except (YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        said = getattr(error, "problem", None) or str(error).partition("\n")[0]
        line = min(mark.line, text.rstrip().count("\n")) + first_line if mark else None
        if start := getattr(error, "context_mark", None):
            said = f"{said}, {getattr(error, 'context', '')} from line {start.line + first_line}"
        fix = "Indent with spaces, close brackets and quotes, and quote a value that holds `: `."
        if text.lstrip().startswith("```"):
            fix = "Remove the Markdown code fence around it."
        elif odd := _NO_BREAK.search(text):
            line = text.count("\n", 0, odd.start()) + first_line
            said, fix = "a no-break space is read as text", "Use a space."
        raise NotYaml(line, f"This is not valid YAML: {said}.", fix) from error


def _too_deep(line: int) -> Unreadable:
    return Unreadable(line, f"Nesting reaches the limit of {MAX_DEPTH} deep.", "Flatten it.")


def _too_many(line: int | None) -> Unreadable:
    cause = f"With its aliases expanded, the YAML is over the limit of {MAX_VALUES:,} values."
    return Unreadable(line, cause, "Shorten it.")


class _Composer(Composer):
    """In place of the C composer, which has no limits and overflows its stack on deep nesting."""

    composed = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.composed += 1
        if self.composed > 2 * MAX_VALUES:  # Keys are nodes too.
            raise _too_many(None)
        return super().compose_node(parent, index)


class _Loader(CSafeLoader):
    max_depth = MAX_DEPTH
    processing_version = (1, 2)

    def __init__(self, text: str, first_line: int) -> None:
        super().__init__(text)
        self.first_line, self.document, self.size = first_line, Document(), 0

    def read(self) -> Document:
        composer = _Composer(self)
        composer.warn_double_anchors = False
        while composer.check_node():
            node = composer.get_node()
            self.prepare(node, ())
            if (value := self.construct_document(node)) is not None:
                if self.document.value is not None:
                    raise NotYaml(self.line(node), "A second YAML document starts here.", "Remove the `---`.")
                self.document.value = value
        return self.document

    def line(self, node: Node) -> int:
        return int(node.start_mark.line) + self.first_line

    def prepare(self, node: Node, where: Where) -> None:
        """Note lines and spellings, count what aliases expand to, and retag nodes to load as JSON values."""
        self.document.lines.setdefault(where, self.line(node))
        self.size += 1 + (len(node.value) // 64 if isinstance(node, ScalarNode) else 0)
        if len(where) >= MAX_DEPTH:
            raise _too_deep(self.line(node))
        if self.size > MAX_VALUES:
            raise _too_many(self.line(node))
        if isinstance(node, MappingNode):
            self.prepare_mapping(node, where)
        elif isinstance(node, SequenceNode):
            node.tag = _TAG + "seq"
            for number, item in enumerate(node.value):
                self.prepare(item, (*where, number))
        elif isinstance(node, ScalarNode):
            resolved = self.resolve(ScalarNode, node.value, (True, False))
            if not node.style:
                self.document.typed[where] = node.value
            if node.tag != str(resolved) or not _NOT_TEXT.fullmatch(node.value):
                node.tag = _TAG + "str"

    def prepare_mapping(self, node: MappingNode, where: Where) -> None:
        pairs = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise NotYaml(self.line(key), "A key is not plain text.", "Quote the value.")
            inner = (*where, key.value)
            if key.value in pairs:
                self.document.repeated.append(inner)
                self.document.typed.pop(inner, None)
            self.document.lines[inner] = self.line(key)
            self.prepare(value, inner)
            key.tag = _TAG + ("merge" if key.value == "<<" and not isinstance(value, ScalarNode) else "str")
            pairs[key.value] = (key, value)
        node.tag, node.value = _TAG + "map", list(pairs.values())


class _Representer(SafeRepresenter):
    def represent_str(self, data: str) -> ScalarNode:
        """Unquoted only where every reader takes it for the same text, those of YAML 1.1 too."""
        style = '"'
        if "---" not in data and data.replace("\n", "").isprintable():
            if re.fullmatch(r"\S.*\S\n", data, re.DOTALL):
                style = "|"
            elif "\n" not in data and _PLAIN.fullmatch(data):
                style = ""
        return self.represent_scalar(_TAG + "str", data, style or None)


_Representer.add_representer(str, _Representer.represent_str)


def dump(value: Json) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 2**30
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(value, text)
    return text.getvalue().replace("---", "--\\u002d")  # Some readers end front matter at any `---`.
