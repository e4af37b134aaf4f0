"""Shows the >>> examples of docstrings as code in the API reference. Markdown would take them for quotations."""

import re

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"\n```pycon\n\g<0>\n```", obj.docstring.value)
