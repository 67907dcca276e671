"""Prints, as JSON, what transformers makes of each chat template in a folder."""

import json
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from transformers.utils import chat_template_utils

AWKWARD = " Is a<b & \"c\" > 'd'?\n\tÇa coûte 5 €, {{ x }} \\ 🙂 "
CONVERSATIONS = [
    [("user", "Hi")],
    [("user", AWKWARD)],
    [("system", "Be brief."), ("user", "Hi")],
    [("user", "Hi"), ("assistant", "<think>\nHm.\n</think>\n\nHello."), ("user", "Why?")],
    [("system", AWKWARD), ("user", "Hi"), ("assistant", AWKWARD), ("user", "Why?")],
]


class PinnedClock:
    @staticmethod
    def now() -> datetime:
        return datetime(2024, 7, 26, 12)


def render(source: str, messages: list[dict[str, str]]) -> str | None:
    # Python cannot loop over None. Where a template tries, ours loops over nothing.
    for tools in (None, []):
        # A template may raise anything, and ours must then fail too.
        with suppress(Exception):
            texts, _ = chat_template_utils.render_jinja_template(
                [messages],
                tools=tools,
                chat_template=source,
                add_generation_prompt=True,
                enable_thinking=False,
                bos_token="<s>",
                eos_token="</s>",
            )
            return str(texts[0])
    return None


def main() -> None:
    chat_template_utils.datetime = PinnedClock
    cases = []
    for path in sorted(Path(sys.argv[1]).glob("*.jinja")):
        for conversation in CONVERSATIONS:
            messages = [{"role": role, "content": content} for role, content in conversation]
            text = render(path.read_text(), messages)
            cases.append({"path": str(path), "messages": messages, "text": text})
    json.dump(cases, sys.stdout)


if __name__ == "__main__":
    main()
