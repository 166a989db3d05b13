"""One prompt's completion as it grows: tokens in; whole characters and a result out."""

import time
from collections.abc import Callable
from itertools import takewhile

from tunetab.generation.completion import (
    Canvas,
    CompletionParams,
    CompletionResult,
    Piece,
    Timings,
    TokenProb,
    TokenProbs,
)
from tunetab.generation.stopping import StopFilter
from tunetab.text.chat import ChatFormat
from tunetab.text.tokenizer import TextStream

Event = Piece | Canvas | CompletionResult


class Answer:
    """`emit` gets pieces whose texts join to the result's, and then the result."""

    def __init__(
        self,
        prompt: list[int],
        params: CompletionParams,
        chat: ChatFormat,
        *,
        room: int,
        emit: Callable[[Event], None],
    ) -> None:
        """`room` is how many tokens can be drawn before the context is full."""
        self.prompt = prompt
        self.drawn: list[int] = []
        self.most = room if params.n_predict == -1 else min(params.n_predict, room)
        self.finished = False
        self.params, self._chat, self._emit = params, chat, emit
        self._stream, self._stops = TextStream(chat.tokenizer), StopFilter(params.stop)
        self._texts: list[str] = []
        self._probabilities: list[TokenProbs] = []
        self._cached = 0
        self._began: float | None = None
        self._prefilled: float | None = None

    def begin(self, *, cached: int) -> None:
        self._cached, self._began = cached, time.perf_counter()

    def end_prefill(self) -> None:
        self._prefilled = time.perf_counter()
        if not self.most:
            self.finish()

    def add(self, token: int, probs: list[TokenProb] | None) -> None:
        self.drawn.append(token)
        if probs is not None:
            content = self._chat.tokenizer.decode([token])
            self._probabilities.append(TokenProbs(content=content, probs=probs))
        text = "" if self._ended else self._stops.push(self._stream.push(token))
        last = self._ended or len(self.drawn) == self.most or self._stops.found is not None
        if last:
            text += self._stops.push(self._stream.flush()) + self._stops.flush()
        self._texts.append(text)
        self._emit(Piece(text=text, token_id=token, probs=probs))
        if last:
            self.finish()

    def preview(self, draft: list[int]) -> list[str]:
        """The text that each of these tokens would add next, with no regard to stop strings."""
        stream = TextStream(self._chat.tokenizer)
        kept = takewhile(lambda token: token not in self._chat.stop_ids, draft)
        texts = [stream.push(token) for token in kept][: self.most - len(self.drawn)]
        return texts + [""] * (len(draft) - len(texts))

    def show(self, canvas: Canvas) -> None:
        self._emit(canvas)

    @property
    def _ended(self) -> bool:
        return bool(self.drawn) and self.drawn[-1] in self._chat.stop_ids

    def finish(self, *, cancelled: bool = False) -> None:
        if self.finished:
            return
        self.finished = True
        if held := self._stops.flush():  # after a cancellation, which also drops half a character
            self._texts.append(held)
            self._emit(Piece(text=held, token_id=None))
        now, count, word = time.perf_counter(), len(self.drawn), self._stops.found
        limited = count == self.most and not (cancelled or self._ended or word)
        evaluated = 0 if self._prefilled is None else len(self.prompt) - self._cached
        began, prefilled = self._began or now, self._prefilled or now
        self._emit(
            CompletionResult(
                text="".join(self._texts),
                token_ids=self.drawn,
                tokens_predicted=count,
                tokens_evaluated=len(self.prompt),
                tokens_cached=self._cached,
                truncated=limited and count != self.params.n_predict,
                stopped_eos=self._ended,
                stopped_word=word is not None,
                stopped_limit=limited,
                stopping_word=word or "",
                cancelled=cancelled,
                timings=Timings.of(
                    prompt=(evaluated, prefilled - began), predicted=(count, now - prefilled)
                ),
                completion_probabilities=self._probabilities if self.params.n_probs else None,
            )
        )
