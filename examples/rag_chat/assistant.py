"""Answers questions about a project's documents, and looks up bookings."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

import httpx

INSTRUCTIONS = "Answer from the passages alone. If there is no passage, say: I don't know."
BOOKINGS = {"B-1042": "ready at 9:30", "B-2077": "cancelled"}
COMMON_WORDS = {"and", "are", "bike", "can", "does", "for", "how", "much", "the", "what", "you"}

Source = dict[str, str]


@dataclass
class Assistant:
    search_withdrawn: bool
    passages: list[Source] = field(default_factory=list)

    def add(self, name: str, text: str) -> None:
        title, *paragraphs = text.strip().split("\n\n")
        if self.search_withdrawn or "(withdrawn)" not in title:
            self.passages += [{"name": name, "text": each} for each in paragraphs]

    def reply(self, questions: list[str]) -> dict[str, Any]:
        """Answer the last question. A follow-up that speaks of "it" borrows the one before."""
        question = questions[-1]
        query = " ".join(questions[-2:]) if re.search(r"\bit\b", question) else question
        booking = re.search(r"B-\d+", query)
        sources = [find_booking(booking[0])] if booking else self.search(query)
        prompt = "\n".join([INSTRUCTIONS, *(f"Passage: {each['text']}" for each in sources)])
        model = real_model if os.environ.get("MODEL_URL") else scripted_model
        tool = "find_booking" if booking else None
        return {"text": model(prompt, question), "citations": sources, "tool": tool}

    def search(self, query: str) -> list[Source]:
        """The passage that shares the most words with the query, if any does."""

        def shared(passage: Source) -> int:
            return len(keywords(query) & keywords(passage["text"]))

        return sorted(filter(shared, self.passages), key=shared, reverse=True)[:1]


def keywords(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", text.lower())) - COMMON_WORDS


def find_booking(number: str) -> Source:
    return {"name": "bookings", "text": f"Booking: {number} is {BOOKINGS.get(number, 'unknown')}."}


def scripted_model(prompt: str, question: str) -> str:
    """Repeats the prompt's passage in the form asked for. With none, it guesses unless told."""
    passage = re.search(r"^Passage: .+?: (.+)", prompt, re.MULTILINE)
    if not passage:
        return "I don't know." if "I don't know" in prompt else "Yes, for 5 euros."
    text = passage[1][0].upper() + passage[1][1:]
    if "JSON" in question:
        return json.dumps({"answer": text})
    if "steps" in question:
        return "\n".join(f"{n}. {step}" for n, step in enumerate(re.split(r"(?<=\.) ", text), 1))
    return text


def real_model(prompt: str, question: str) -> str:
    response = httpx.post(
        f"{os.environ['MODEL_URL']}/chat/completions",
        headers={"Authorization": f"Bearer {os.environ.get('MODEL_API_KEY', 'unused')}"},
        json={
            "model": os.environ["MODEL_NAME"],
            "messages": [
                {"role": "system", "content": prompt},
                {"role": "user", "content": question},
            ],
            "temperature": 0,
            "max_tokens": 64,
        },
        timeout=300,
    )
    return str(response.raise_for_status().json()["choices"][0]["message"]["content"])
