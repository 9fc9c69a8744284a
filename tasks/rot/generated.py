"""Filler of our own, for a run that is to be published: its journals hold the haystack word for word.

It is a web team's notes, near the needles in subject, with none of their places, dates or numbers.
"""

import random
import re
from functools import cache

PARAGRAPHS = 4000
SENTENCES = (
    "{who} {did} the {part} {when}, because {why}.",
    "{who} asked whether the {part} should be {done} {when}.",
    "The {part} was {done} {when}, and the {part} is next.",
    "Since {why}, the {part} will be {done} before the {part}.",
    "A review of the {part} found that {why}.",
    "{who} {did} the {doc} for the {part}, which now seems {state}.",
    "Nobody has {done} the {part} yet, although its {doc} looks {state}.",
    "If the {part} stays {state}, it can be {done} {when}.",
    "The {doc} explains how the {part} depends on the {part}.",
    "{who} would rather keep the {part} as it is, even if {why}.",
    "It was agreed that the {doc} must be {done} whenever the {part} changes.",
    "{who} compared the {part} with the {part} and called it {state}.",
)
WORDS = {
    "who": "The platform team|A new maintainer|The support desk|Our designer|The release manager|"
    "One reviewer|The security group|A contractor|The documentation team|The engineer on call",
    "did": "rewrote|measured|simplified|renamed|inspected|documented|tidied|upgraded|rebuilt|profiled",
    "done": "rewritten|measured|simplified|renamed|inspected|documented|tidied|upgraded|rebuilt|split up",
    "part": "template engine|session store|admin panel|routing table|image resizer|settings module|sitemap|"
    "translation layer|permission model|health endpoint|style sheet|task runner|audit trail|feature switch|"
    "date picker|export tool|signup wizard|load balancer|error page|metrics agent|"
    "schema migration|rate limiter",
    "when": "after the last release|during the code freeze|before the next audit|between two deployments|"
    "while traffic was low|ahead of the planning meeting|as part of the clean-up|without any downtime",
    "why": "its owner has moved to another project|the old version is no longer supported|"
    "two teams had solved the same problem twice|customers found the wording confusing|"
    "the staging copy behaved differently|a dependency changed its defaults|the logs were hard to follow|"
    "nobody could explain the original design|the budget for hardware is tight|it slows down every build",
    "doc": "design note|checklist|runbook|change request|style guide|diagram|onboarding page|incident report",
    "state": "stable|fragile|out of date|easy to follow|good enough|needlessly clever|well tested|unfinished",
}


@cache
def generated() -> str:
    rng, choices = random.Random(0), {slot: words.split("|") for slot, words in WORDS.items()}

    def paragraph() -> str:
        text = " ".join(rng.sample(SENTENCES, rng.randint(3, 6)))
        return re.sub(r"\{(\w+)\}", lambda slot: rng.choice(choices[slot[1]]), text)

    return "".join(f"\n\n{paragraph()}" for _ in range(PARAGRAPHS))
