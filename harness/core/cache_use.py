"""How much of its possible caching a provider gave, and what an episode costs at such a share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shares:
    """By default, those of a provider whose cache never misses."""

    hits: float = 1.0  # of the tokens that could have been read from the cache
    writes: float = 1.0  # of the tokens that were not read, and that the cache rule would have written


@dataclass(frozen=True, slots=True)
class CacheUse:
    """One model's calls in an episode, or a sum of such. "Alone" is with every possible hit."""

    possible_hits: int = 0  # tokens read, alone
    hits: int = 0  # those of them that the provider reported. What another arm had cached is not counted
    possible_writes: int = 0  # tokens that the provider did not read, and the cache rule would then write
    writes: int = 0  # those of them that the provider reported
    written: int = 0  # tokens written, alone
    written_if_missed: int = 0  # and those that would be written too, if every hit missed
    # Dollars, each against the price of plain input:
    saved_usd: float = 0.0  # by `possible_hits`
    written_usd: float = 0.0  # the premium on `written`
    written_if_missed_usd: float = 0.0  # and on `written_if_missed`

    def __add__(self, other: "CacheUse") -> "CacheUse":
        return CacheUse(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    @property
    def shares(self) -> Shares:
        return Shares(
            self.hits / self.possible_hits if self.possible_hits else 1.0,
            self.writes / self.possible_writes if self.possible_writes else 1.0,
        )

    def change_at(self, shares: Shares) -> tuple[float, int, int]:
        """What these shares add to the dollars, the tokens read and the tokens written of the calls alone."""
        missed, unwritten = 1 - shares.hits, 1 - shares.writes
        rewritten = missed * shares.writes
        return (
            missed * self.saved_usd + rewritten * self.written_if_missed_usd - unwritten * self.written_usd,
            -round(missed * self.possible_hits),
            round(rewritten * self.written_if_missed - unwritten * self.written),
        )
