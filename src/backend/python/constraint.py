"""Constrains a reply to a JSON schema, by picking the likeliest token that the schema allows."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llguidance
import numpy

# Enough to indent JSON. Without a limit, a small model can go on with white space for ever.
WHITE_SPACE = r"[\x20\x0A\x0D\x09]{1,20}"


def unusable(cause: str) -> ValueError:
    first_line = cause.partition("\n")[0][:200]
    return ValueError(f"the schema cannot constrain a reply ({first_line}); make it simpler")


class Constrainer:
    """A vocabulary, indexed for masking. An app builds the index once, so that is not timed."""

    def __init__(self, folder: Path, end_ids: list[int]) -> None:
        source = (folder / "tokenizer.json").read_text(encoding="utf-8")
        self.tokenizer = llguidance.LLTokenizer(source, eos_token=end_ids[0])
        self.end_ids = end_ids

    def picks(
        self, logits_after: Callable[[list[int]], bytes], ids: list[int], request: dict[str, Any]
    ) -> Iterator[int]:
        """Appends the ids, and yields the reply's ids. The last of them is an end id."""

        def next_logits() -> Any:
            logits = numpy.frombuffer(logits_after(ids), dtype="<f4")[: self.tokenizer.vocab_size]
            if not numpy.isfinite(logits).all():
                raise ValueError("the model produced a logit that is not finite")
            return logits.copy()

        grammar = llguidance.LLMatcher.grammar_from_json_schema(
            request["schema"], defaults={"whitespace_pattern": WHITE_SPACE}
        )
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)

        reasoning, reasoning_end = "", request.get("schema_after") or ""
        while reasoning_end not in reasoning:
            logits = next_logits()
            logits[self.end_ids] = -numpy.inf
            ids = [int(logits.argmax())]
            reasoning += self.tokenizer.decode_bytes(ids).decode(errors="replace")
            yield ids[0]

        while not matcher.is_stopped():
            ids = [self.best_allowed(matcher, next_logits())]
            if ids[0] in self.end_ids:
                break
            matcher.consume_token(ids[0])
            yield ids[0]
        if matcher.is_error():
            raise unusable(matcher.get_error())
        yield self.end_ids[0]

    def best_allowed(self, matcher: Any, logits: Any) -> int:
        """The likeliest token that the schema allows.

        The model's own pick is tried first, since it is mostly allowed, and checking one token is
        cheaper than computing a mask.
        """
        best, may_end = int(logits.argmax()), matcher.is_accepting()
        if may_end if best in self.end_ids else matcher.validate_tokens([best]):
            return best
        allowed = numpy.frombuffer(matcher.compute_logit_bias(), dtype="uint8")[: len(logits)] > 0
        allowed[self.end_ids] = may_end
        return int(numpy.where(allowed, logits, -numpy.inf).argmax())
