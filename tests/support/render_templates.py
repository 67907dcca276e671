"""Prints, as JSON, what transformers makes of each chat template in a folder."""

import json
import sys
from datetime import datetime
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

AWKWARD = " Is a<b & \"c\" > 'd'?\n\tÇa coûte 5 €, {{ x }} \\ 🙂 "
CONVERSATIONS = [
    [("user", "Hi")],
    [("user", AWKWARD)],
    [("system", "Be brief."), ("user", "Hi")],
    [("user", "Hi"), ("assistant", "<think>\nHm.\n</think>\n\nHello."), ("user", "Why?")],
    [("system", AWKWARD), ("user", "Hi"), ("assistant", AWKWARD), ("user", "Why?")],
]


def render(source: str, messages: list[dict[str, str]]) -> str | None:
    try:
        texts, _ = render_jinja_template(
            [messages],
            chat_template=source,
            add_generation_prompt=True,
            enable_thinking=False,
            bos_token="<s>",
            eos_token="</s>",
            strftime_now=datetime(2024, 7, 26, 12).strftime,
        )
    except Exception:  # A template may raise anything, and ours must then fail too.
        return None
    return str(texts[0])


def main() -> None:
    cases = []
    for path in sorted(Path(sys.argv[1]).glob("*.jinja")):
        for conversation in CONVERSATIONS:
            messages = [{"role": role, "content": content} for role, content in conversation]
            text = render(path.read_text(), messages)
            cases.append({"path": str(path), "messages": messages, "text": text})
    json.dump(cases, sys.stdout)


if __name__ == "__main__":
    main()
