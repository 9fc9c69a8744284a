"""A scripted model whose provider reports cached tokens."""

from dataclasses import replace

from scripted import Scripted

from context_trials.harness.core.model import Counter
from context_trials.harness.core.pricing import IDEAL_CACHE, PromptCache


class Cached(Scripted):
    """One cache serves all its episodes, by the rule of its prices. It gives `share` of each hit."""

    def __init__(self, *args, share=1.0, **options):
        super().__init__(*args, **options)
        self.share, self.cache = share, PromptCache(self.info.prices or IDEAL_CACHE)

    def complete(self, view, seed):
        reply = super().complete(view, seed)
        usage = self.cache.send_view(view, Counter(self).each(view), reply.usage)
        read = round(self.share * usage.cache_read)
        written = usage.input - read if usage.cache_write else 0
        return replace(reply, usage=replace(usage, cache_read=read, cache_write=written))
