"""Search what was cut for each new request. The bet: a request names what it needs."""

from collections.abc import Sequence
from itertools import chain

from pydantic import PositiveInt

from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.settings import Share, settings
from context_trials.harness.core.strategy import Context
from context_trials.strategies.passages import lines, passages
from context_trials.strategies.prompts import fill, prompt_field
from context_trials.strategies.sliding import Sliding


@settings
class Recall(Sliding):
    """It cuts as `sliding` does. After another strategy in a stack, it searches what that one cut."""

    stored_as = "Recall"
    top: PositiveInt = 5  # the most passages for one request
    share: Share = 0.1  # of the input budget: the most that they may take
    passage_chars: PositiveInt = 400
    gated: bool = False  # search only if the request has a word that was cut and is no longer in view
    wrapper: str = prompt_field("recall", "wrapper")  # with {text}

    def before_request(self, view: View, ctx: Context) -> str:
        cut = self._cut_passages(view, ctx)
        if not cut:
            return ""
        query, *index = _words([ctx.request.content, *cut])
        known = set(query).intersection(chain(*index))
        if self.gated:
            others = (message.text for message in view.messages if message.source != ctx.request.source)
            known.difference_update(*_words([view.system, *others]))
        if not known:
            return ""
        room = min(self.share * ctx.budget, ctx.budget - ctx.count(view))
        chosen: list[int] = []
        for place in _best_first(query, index)[: self.top]:
            if ctx.count(Message("user", self._wrap(cut, [*chosen, place]))) <= room:
                chosen.append(place)
        if not chosen:
            ctx.note("passages matched the request, but there was no room for any")
            return ""
        ctx.acted("recall")
        return self._wrap(cut, chosen)

    def _cut_passages(self, view: View, ctx: Context) -> list[str]:
        """Those with a line that is not in view, the oldest first. Of equal ones, the newest stays."""
        in_view = {line for message in view.messages for line in lines(message, self.passage_chars)}
        history = list(passages(chain(*ctx.earlier_conversations, ctx.transcript), self.passage_chars))
        distinct = reversed(dict.fromkeys(reversed(history)))
        return [passage for passage in distinct if not in_view.issuperset(passage.splitlines())]

    def _wrap(self, cut: Sequence[str], chosen: Sequence[int]) -> str:
        """In the order in which they were said, so that a correction follows what it corrects."""
        return fill(self.wrapper, text="\n\n".join(cut[place] for place in sorted(chosen)))


def _words(texts: list[str]) -> list[list[str]]:
    import bm25s  # here, because it loads scipy

    return list(bm25s.tokenize(texts, stopwords="en_plus", return_ids=False, show_progress=False))


def _best_first(query: list[str], index: list[list[str]]) -> list[int]:
    """The places of the passages that match, by their BM25 scores. The newer one wins a tie."""
    import bm25s

    retriever = bm25s.BM25(dtype="float64")
    retriever.index(index, show_progress=False)
    scores = retriever.get_scores(query).round(9).tolist()  # so that the last bits cannot change the order
    matching = (place for place, score in enumerate(scores) if score > 0)
    return sorted(matching, key=lambda place: (scores[place], place), reverse=True)
